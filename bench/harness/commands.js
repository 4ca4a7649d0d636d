// The harness sends a program a line of JSON, and gets one back.
import { createInterface } from "node:readline";

/** @param {Record<string, (details: object) => unknown>} orders */
export async function serveCommands(orders) {
  for await (const line of createInterface({ input: process.stdin })) {
    const { order, ...details } = JSON.parse(line);
    console.log(JSON.stringify({ answer: await orders[order](details) }));
  }
}

/**
 * @param {import("./program.js").MeasuredProgram} program
 * @param {string} order
 * @param {object} [details]
 */
export async function tell(program, order, details) {
  program.say(JSON.stringify({ order, ...details }));
  return nextAnswer(program);
}

/** @param {import("./program.js").MeasuredProgram} program */
export async function nextAnswer(program) {
  return JSON.parse(await program.nextLine((line) => /^\{("answer"|\})/.test(line))).answer;
}
