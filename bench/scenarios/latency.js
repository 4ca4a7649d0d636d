export const latency = { summary: "not written yet", run: () => Promise.reject(new Error("latency is not written yet")) };
