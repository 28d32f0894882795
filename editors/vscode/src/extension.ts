/** Puts the parts together. All checking and tracing is the server's. */

import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { ModelView } from "./modelView";
import { SECTION } from "./protocol";
import { PythonExtension } from "./pythonExtension";
import { Server } from "./server";
import { showStatus } from "./statusBar";

let running: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("Tensorsight", { log: true });
  const pythonExtension = new PythonExtension(log);
  const server = (running = new Server(context.extensionPath, pythonExtension, log));
  const update = () => void server.update();
  context.subscriptions.push(
    log,
    pythonExtension,
    showStatus(server),
    new ModelView(server),
    ...registerCommands(server, pythonExtension, log),
    log.onDidChangeLogLevel(() => {
      server.sendLogLevel();
    }),
    pythonExtension.onDidChange(update),
    vscode.workspace.onDidGrantWorkspaceTrust(update),
    vscode.workspace.onDidChangeWorkspaceFolders(update),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration(SECTION)) update();
    }),
  );
  update();
}

export async function deactivate(): Promise<void> {
  await running?.stop();
}
