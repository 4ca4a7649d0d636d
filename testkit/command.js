import { AsyncLocalStorage } from "node:async_hooks";

const outputs = new AsyncLocalStorage();
let loading;

async function load() {
  for (const name of ["stdout", "stderr"]) {
    // Each command adds a listener for errors.
    const stream = process[name].setMaxListeners(0);
    const write = stream.write.bind(stream);
    stream.write = (text, ...rest) => {
      const output = outputs.getStore();
      if (!output) return write(text, ...rest);
      output[name] += text;
      return true;
    };
  }
  return { ...(await import("#lib/cli/commands")), ...(await import("#lib/cli/print")) };
}

/**
 * Runs `router2g ARGS` in this process, which spares a start of Node, and returns `{ code, stdout, stderr }`.
 * A command that runs until it is signalled needs `spawnCommand`.
 */
export async function callCommand(args) {
  const { runCommand, exitWith } = await (loading ??= load());
  const output = { code: 0, stdout: "", stderr: "" };
  function fail(error) {
    const { exit } = process;
    process.exit = (code) => (output.code = code);
    exitWith(error);
    process.exit = exit;
  }
  await outputs.run(output, () => runCommand(args.map(String)).catch(fail));
  return output;
}
