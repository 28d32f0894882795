/** What a user does and sees. tests/editors/test_vscode.py sets up the workspace of each. */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import * as path from "node:path";
import type { Workbench } from "./workbench";

const FINDING = ".squiggly-error, .squiggly-warning";
const LENS = ".codelens-decoration a";
const TOAST = ".notification-toast";
const MODEL_ROW = ".panel .monaco-list-row";

const WRITE = /state\[:,\s0\]\s=\s0/;
const POOLED = /pooled.*=\sstate\.mean/;

/** The steps up to a traced finding, which are the same in a file and in a notebook. */
async function checkThenTrace(code: Workbench, trace: () => Promise<void>): Promise<void> {
  await code.see(FINDING);
  await code.hover(WRITE, "state", /is overwritten, but backward needs it/);
  await code.hover(POOLED, "pooled", /inferred/i);
  await code.screenshot("static");
  await code.dismissHover();

  await trace();
  await code.see(".squiggly-error");
  await code.seeLine(/pooled.*\[32,\s16\]/);
  const facts = await code.hover(POOLED, "pooled", /traced/);
  assert.match(facts, /float32\[32, 16\] · cuda:0/);
  assert.doesNotMatch(facts, /inferred/i);
  await code.screenshot("traced");
}

async function fix(code: Workbench): Promise<void> {
  await code.quickFix(WRITE, "state", /clone `state`.*verified/i);
  await code.seeLine(/state\.clone\(\)/);
  await code.seeNo(FINDING);
}

async function file(code: Workbench): Promise<void> {
  await code.open("encoder.py");
  await checkThenTrace(code, async () => {
    await code.open("train.py");
    await code.find(LENS, "Trace script").click();
    await code.seeStatus("train.py: 1 finding on simulated CUDA");
    await code.see(LENS, "1 finding");
    await code.command("Tensorsight: Show Model");
    await code.see(MODEL_ROW, /embed: Linear.*float32\[32, 10, 6\] · cuda:0.*\[32, 10, 16\].*112 parameters/);
    await code.find(MODEL_ROW, "score: Linear").click();
    await code.see(".tab.active", "encoder.py");
    await code.see(".statusbar-item", "Ln 12,");
  });
  await code.hover(WRITE, "state", /is overwritten, but backward needs it/);
  await code.screenshot("finding");
  await fix(code);
  await code.see(".panel .message", "has changed");

  await code.command("Tensorsight: Re-trace");
  await code.seeStatus("train.py: no findings");
  await code.command("Tensorsight: Show Output");
  await code.see(".panel .view-line", /step\s0:\sloss/);
  await code.screenshot("output");

  await code.command("Developer: Set Log Level...");
  await code.find(".quick-input-list .monaco-list-row", /^Debug/).click();
  await code.click(POOLED, "pooled");
  await code.command("Tensorsight: Trace at Cursor");
  await code.seeStatus("Encoder: no findings");
  await code.see(".panel .view-line", /ran\s+the\sprogram/);
  await code.screenshot("debug");
  await code.command("Tensorsight: Show Model");
  await code.see(MODEL_ROW, "[4, 10, 6]");
  await code.command("Tensorsight: Clear Traces");
  await code.seeNo(MODEL_ROW);

  await code.open("endless.py");
  await code.command("Tensorsight: Trace File");
  await code.seeStatus("Tracing endless.py");
  await code.command("Tensorsight: Cancel Trace");
  await code.seeStatus("Tensorsight");
  await code.seeNo(TOAST, /cancel|fail/i);
}

async function notebook(code: Workbench): Promise<void> {
  await code.openNotebook("train.ipynb");
  await checkThenTrace(code, async () => {
    await code.command("Tensorsight: Trace File");
    await code.seeStatus("train.ipynb: 1 finding on simulated CUDA");
  });
  await fix(code);
}

async function config(code: Workbench): Promise<void> {
  const size = /"head_in":\s16/;
  await code.open("train.py");
  await code.find(LENS, "Trace script").click();
  await code.seeStatus("train.py: 1 finding");
  await code.open("sizes.json");
  await code.hover(size, "16", /is built for size 16, but gets 32/);
  await code.seeNo(LENS);
  await code.quickFix(size, "16", /change 16 to 32.*verified/i);
  await code.seeLine(/"head_in":\s32/);
  await code.seeNo(FINDING);
  // The fix is not saved: the program must read the buffer.
  await code.command("Tensorsight: Re-trace");
  await code.seeStatus("train.py: no findings");
}

async function untrusted(code: Workbench): Promise<void> {
  await code.open("encoder.py");
  // The workspace's settings and its pyproject.toml both ignore this finding.
  await code.see(FINDING);
  await code.seeStatus("static checks only");
  await code.hover(POOLED, "pooled", /inferred/i);
  await code.command("Tensorsight: Trace File");
  await code.see(TOAST, "needs a trusted workspace");
  assert.equal(await code.page.locator(LENS).count(), 0);
  await code.screenshot("untrusted");
  // Each of the workspace's programs writes this file when it runs.
  assert(!existsSync(path.join(code.home, "ran")));

  await code.find(".statusbar-item", "static checks only").click();
  await code.find(".workspace-trust-editor .monaco-button", /^Trust$/).click();
  await code.seeNo(".statusbar-item", "Restricted Mode");
  await code.see(LENS, "Trace Encoder");
  await code.seeNo(FINDING);
}

async function interpreters(code: Workbench): Promise<void> {
  await code.open("second.py");
  await code.find(LENS, "Trace script").click();
  await code.see(TOAST, "has no torch; install it there");
  await code.seeStatus("second.py: trace failed");
  await code.screenshot("no-torch");
  await code.find(`${TOAST} .monaco-button`, "Select Interpreter").click();
  await code.see(TOAST, "Selected");
  await code.command("Tensorsight: Re-trace");
  await code.seeStatus("second.py: no findings");

  await code.command("Tensorsight: Restart Server");
  await code.seeStatus("Tensorsight");
  await code.see(LENS, /^Trace script$/);
}

async function noPython(code: Workbench): Promise<void> {
  await code.open("encoder.py");
  await code.see(TOAST, /needs Python 3.10 or later.*Install it outside this workspace/);
  await code.seeStatus("needs Python");
  await code.screenshot("no-python");
}

export const SCENARIOS: Record<string, (code: Workbench) => Promise<void>> = {
  file,
  notebook,
  config,
  untrusted,
  interpreters,
  noPython,
};
