export const pubsub = { summary: "not written yet", run: () => Promise.reject(new Error("pubsub is not written yet")) };
