export const slam = { summary: "not written yet", run: () => Promise.reject(new Error("slam is not written yet")) };
