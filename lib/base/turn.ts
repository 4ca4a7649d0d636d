import { clock } from "./clock.js";

export interface TurnTask {
  onTurnEnd(): void;
  onException(error: unknown): void;
}

/** Work that waits until the sockets which are ready together have all been read, so that it is done once for them all. */
class Turn {
  private tasks: TurnTask[] = [];
  private isEndDue = false;

  /** For a caller that will call `end` itself. */
  begin(): void {
    this.isEndDue = true;
  }

  defer(task: TurnTask): void {
    this.tasks.push(task);
    if (this.isEndDue) return;
    this.isEndDue = true;
    setImmediate(this.endLate);
  }

  end(): void {
    this.isEndDue = true;
    if (this.tasks.length > 0) this.runTasks();
    this.isEndDue = false;
  }

  private readonly endLate = (): void => {
    clock.update();
    this.end();
  };

  /** A task may add others. */
  private runTasks(): void {
    for (const task of this.tasks) {
      try {
        task.onTurnEnd();
      } catch (error) {
        task.onException(error);
      }
    }
    this.tasks = [];
  }
}

export const turn = new Turn();
