"""Runs wstest, under Python 2.7, with the plan in its spec file. prove/README.md says what this changes."""
import json
import random

from autobahntestsuite import case, fuzzing, wstest
from twisted.internet import reactor

PING_TIMEOUT_SECONDS = 5

with open("spec.json") as spec:
    PLAN = json.load(spec)["plan"]

Client = fuzzing.FuzzingClientProtocol


class PingedClient(Client):
    """Most cases are over before the router could ping, so each waits for a ping before it begins."""

    def onOpen(self):
        self.beginning = reactor.callLater(PING_TIMEOUT_SECONDS, Client.onOpen, self)

    def onPing(self, payload):
        if self.beginning.active():
            self.beginning.cancel()
            # While an answer is owed, the router looks for it in every frame of the case.
            if random.Random("%d/%s" % (PLAN["seed"], self.factory.currentCaseId)).random() < 0.5:
                Client.onPing(self, payload)
            Client.onOpen(self)
        # The suite would put its answer in the middle of a frame of its own.
        elif self.send_state != self.SEND_STATE_INSIDE_MESSAGE_FRAME:
            Client.onPing(self, payload)


if PLAN["awaitsPing"]:
    fuzzing.FuzzingClientProtocol = PingedClient

if PLAN["compressedBytes"] is not None:
    for compression in case.Case12_X_X + case.Case13_X_X:
        compression.COUNT = min(compression.COUNT, PLAN["compressedBytes"] // compression.LEN)

wstest.run()
