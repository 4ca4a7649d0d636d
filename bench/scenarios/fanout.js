export const fanout = { summary: "not written yet", run: () => Promise.reject(new Error("fanout is not written yet")) };
