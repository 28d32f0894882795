/** What the server adds to LSP. docs/editors.md describes it. */

import { type Location, NotificationType, type Position } from "vscode-languageclient/node";

export const SECTION = "tensorsight";

export const ServerCommand = {
  trace: "tensorsight.trace",
  retrace: "tensorsight.retrace",
  cancel: "tensorsight.cancel",
  clear: "tensorsight.clear",
  model: "tensorsight.model",
} as const;

export type TraceTarget = { uri: string; name: string | null } | { uri: string; position: Position };

export interface TraceStatus {
  state: "running" | "done" | "idle";
  target: string | null;
  device: "cuda" | "simulated" | "cpu" | null;
  status: "complete" | "partial" | "failed" | null;
  findings: number;
  summary: string | null;
}

export const StatusNotification = new NotificationType<TraceStatus>("tensorsight/status");

export const DebugNotification = new NotificationType<{ enabled: boolean }>("tensorsight/debug");

export interface TracedModule {
  name: string;
  kind: string;
  inputs: string[];
  outputs: string[];
  parameters: number;
  location: Location | null;
  children: TracedModule[];
}

export interface TracedModel {
  title: string;
  stale: boolean;
  modules: TracedModule[];
}
