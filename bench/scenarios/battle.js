export const battle = { summary: "not written yet", run: () => Promise.reject(new Error("battle is not written yet")) };
