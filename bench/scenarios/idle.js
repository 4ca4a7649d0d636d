export const idle = { summary: "not written yet", run: () => Promise.reject(new Error("idle is not written yet")) };
