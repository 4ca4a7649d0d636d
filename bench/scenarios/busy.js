export const busy = { summary: "not written yet", run: () => Promise.reject(new Error("busy is not written yet")) };
