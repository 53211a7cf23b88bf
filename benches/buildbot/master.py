"""A Buildbot master that runs `true` JOBS times on eight slots, and then stops.

If every job succeeds, it writes the seconds that they took into the file `seconds`.
"""

import gc
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from buildbot.plugins import schedulers, steps, util, worker
from buildbot.util import asyncSleep, service
from sqlalchemy.pool import QueuePool
from twisted.internet import defer
from twisted.python import log

JOBS = int(os.environ["JOBS"])
# A worker runs one build of each builder at a time.
BUILDERS = [f"slot-{slot}" for slot in range(8)]
# How many jobs may be waiting or running: the master reads a builder's whole queue for each.
DEPTH = 16
PASSWORD = os.urandom(16).hex()


class Driver(service.BuildbotService):
    """Submits from inside the master, which spares it a client and an HTTP API."""

    name = "driver"

    def startService(self) -> Any:
        running = defer.ensureDeferred(self.drive())
        running.addErrback(log.err)
        running.addCallback(lambda _: self.master.reactor.stop())
        return super().startService()

    def start_worker(self) -> None:
        port = self.master.workers.workers["worker"].registration.getPBPort()
        create = ["buildbot-worker", "create-worker", "--quiet", "worker"]
        subprocess.check_call([*create, f"127.0.0.1:{port}", "worker", PASSWORD])
        process = subprocess.Popen(["twistd", "-noy", "buildbot.tac"], cwd="worker")
        self.master.reactor.addSystemEventTrigger("before", "shutdown", process.kill)

    async def drive(self) -> None:
        while not self.master.masterHeartbeatService.running:
            await asyncSleep(0.1)
        self.start_worker()

        builders = self.master.botmaster.getBuilders()
        while not all(builder.workers for builder in builders):
            await asyncSleep(0.1)
        ids = [await builder.getBuilderId() for builder in builders]
        results: defer.DeferredQueue[int] = defer.DeferredQueue()
        await self.master.mq.startConsuming(
            lambda _, request: results.put(request["results"]),
            ("buildrequests", None, "complete"),
        )

        # The first round fills SQLAlchemy's caches, and counts as start-up.
        await self.run(len(ids), ids, results)
        gc.freeze()
        start = time.monotonic()
        await self.run(JOBS, ids, results)
        Path("seconds").write_text(f"{time.monotonic() - start}\n")

    async def run(
        self, jobs: int, builders: list[int], results: defer.DeferredQueue[int]
    ) -> None:
        stamp = await self.master.db.sourcestamps.findSourceStampId(
            codebase="", repository="", project=""
        )
        sent = 0
        for ended in range(jobs):
            while sent < jobs and sent - ended + len(builders) <= DEPTH:
                batch = builders[: jobs - sent]
                await self.master.data.updates.addBuildset(
                    waited_for=False, sourcestamps=[stamp], builderids=batch
                )
                sent += len(batch)
            if await results.get() != util.SUCCESS:
                raise RuntimeError("a job did not succeed")


factory = util.BuildFactory([steps.ShellCommand(command=["true"], logEnviron=False)])

BuildmasterConfig: dict[str, Any] = {
    "buildbotNetUsageData": None,
    "protocols": {"pb": {"port": "tcp:0:interface=127.0.0.1"}},
    "workers": [worker.Worker("worker", PASSWORD)],
    "builders": [
        util.BuilderConfig(name=name, workernames=["worker"], factory=factory)
        for name in BUILDERS
    ],
    # It never fires, but a builder without a scheduler is refused.
    "schedulers": [schedulers.Triggerable(name="idle", builderNames=BUILDERS)],
    "services": [Driver()],
    "collapseRequests": False,
    # The default order costs two queries for each builder.
    "prioritizeBuilders": lambda _, builders: builders,
    "logCompressionMethod": "raw",
    # By default each query opens the database anew. Commits stay as durable.
    "db": {
        "db_url": "sqlite:///state.sqlite",
        "engine_kwargs": {"poolclass": QueuePool},
    },
}
