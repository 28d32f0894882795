/** Describes one run of the bundled server to the language client library. */

import * as path from "node:path";
import * as vscode from "vscode";
import { LanguageClient, RevealOutputChannelOn } from "vscode-languageclient/node";
import { SECTION } from "./protocol";

const CONFIG_FILES = "**/*.{yaml,yml,json,toml}";

export interface Launch {
  python: string;
  extensionPath: string;
  trusted: boolean;
  log: vscode.LogOutputChannel;
  settings: (scope: vscode.Uri | undefined) => Promise<object>;
  onSettingsSent: () => void;
  execute: (command: string, args: unknown[]) => Promise<unknown>;
}

export function createClient(launch: Launch): LanguageClient {
  const script = path.join(launch.extensionPath, "dist", "editors", "launch.py");
  // Neither the working directory nor, with `-I`, the environment can put a workspace's file on `sys.path`.
  const server = {
    command: launch.python,
    args: ["-I", script, "serve"],
    options: { cwd: launch.extensionPath },
  };
  return new LanguageClient(SECTION, "Tensorsight", server, {
    documentSelector: [
      ...["file", "vscode-notebook-cell"].map((scheme) => ({ scheme, language: "python" })),
      // By name, since TOML is plain text without an extension for it.
      { scheme: "file", pattern: CONFIG_FILES },
    ],
    initializationOptions: { [SECTION]: {}, trusted: launch.trusted },
    outputChannel: launch.log,
    revealOutputChannelOn: RevealOutputChannelOn.Never,
    middleware: {
      // Code lenses come this way.
      executeCommand: (command, args) => launch.execute(command, args),
      workspace: {
        configuration: async ({ items }) => {
          const sections = await Promise.all(
            items.map(async ({ section, scopeUri }) =>
              section === SECTION ? launch.settings(scopeUri ? vscode.Uri.parse(scopeUri) : undefined) : null,
            ),
          );
          setImmediate(launch.onSettingsSent);
          return sections;
        },
      },
    },
  });
}
