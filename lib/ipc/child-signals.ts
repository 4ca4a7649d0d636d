// Loaded ahead of a master's or a worker's own code. Signals are the keeper's business, but a terminal or a service
// manager sends them to every process, and Node opens its debugger on a SIGUSR1 that nobody handles.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"]) process.on(signal, () => {});
