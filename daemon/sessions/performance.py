"""One `play` job: it opens the device and the ports, attends to requests between blocks, and keeps the take."""

import os
import queue
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

import numpy as np

from nexttake.bridge import protocol
from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.protocol import Gesture, Play
from nexttake.daemon.audio import wav
from nexttake.daemon.audio.speaker import Speaker, open_speaker
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.sessions.player import Player
from nexttake.daemon.sessions.ports import Ports
from nexttake.daemon.sessions.session import Session
from nexttake.daemon.sessions.shared import Inbox, Shared
from nexttake.daemon.workers.messages import Stamped, Told, cancelled
from nexttake.daemon.workers.piano_takes import draft_midi
from nexttake.daemon.workers.work import Work

POLL, REPORTING, FADING = 0.004, 0.2, 1.0  # seconds


class Performance:
    def __init__(self, shared: Shared, inbox: Inbox, session: Session, work: Work, request: Play) -> None:
        self._shared, self._inbox, self._session, self._work, self._request = shared, inbox, session, work, request
        self._frames = 0

    def run(self) -> None:
        shared, session, request, fault = self._shared, self._session, self._request, None
        with ExitStack() as stack:
            player = shared.heavy(partial(Player, session, stack.enter_context(ThreadPoolExecutor(1)), shared.heavy))
            ports = Ports(
                stack,
                request,
                lambda gesture: self._inbox.put(Stamped(gesture, time.monotonic(), None)),
                lambda played: shared.send(Told(played, job=request.id)),
            )
            if request.wait:
                player.duet.act(protocol.Rest(), 0)
            elif not player.duet.mind.upcoming:
                player.duet.take_over()
            speaker = stack.enter_context(open_speaker(request.output))
            # Unbuffered, and kept whatever happens: what was played cannot be made again.
            with self._work.destination.draft(self._work.destination.suffix).open("xb", 0) as file:
                self._write_header(player, file)
                try:
                    self._play(player, speaker, ports, file)
                except (NexttakeError, OSError) as error:  # the device has gone or the disk is full
                    fault = from_os(error) if isinstance(error, OSError) else error
                speaker.is_flowing = False
                self._write_header(player, file)
                os.fsync(file.fileno())
        self._keep(player)
        if fault or request.id in shared.cancels:
            raise fault or cancelled()

    def _write_header(self, player: Player, file: IO[bytes]) -> None:
        sound, record = player.sound, self._session.record
        timeline = round(record.end * sound.rate)
        file.seek(0)
        file.write(wav.header(self._frames, sound.channels, sound.rate, timeline, self._work.record(record.seed)))
        file.seek(0, os.SEEK_END)

    def _play(self, player: Player, speaker: Speaker, ports: Ports, file: IO[bytes]) -> None:
        ends, reported = np.inf, 0.0
        while player.duet.clock < ends:
            self._frames += player.fill(speaker, ports, file)
            if time.monotonic() > reported + REPORTING:
                reported = time.monotonic()
                self._write_header(player, file)
                self._shared.send(player.progress(self._request.id, speaker))
            if ends < np.inf:
                time.sleep(POLL)
            elif self._attend(partial(player.act, speaker=speaker, ports=ports)):
                player.duet.act(protocol.Rest(), 0)
                player.release(ports)
                ends = player.duet.clock + FADING * RATE

    def _keep(self, player: Player) -> None:
        session, played, seconds = self._session, player.played.all(), self._frames / player.sound.rate
        take = self._work.drafted(0, 0, {"path": self._work.destination.suffix})
        with suppress(OSError):  # with the disk full, the audio goes alone
            take = draft_midi(self._work, player.duet.mind, played, seconds)
        self._shared.send(take)
        stream = session.engine.resume(player.sound, player.duet.finish(), session.silence())
        notes = np.sort(np.concatenate([played, player.duet.heard.all()]), order="onset")
        session.commit("stretch", self._request.id, notes, seconds, stream)

    def _attend(self, act: Callable[[Gesture, float], None]) -> bool:
        """Wait a moment for requests, and take all that have come. Returns whether playing is to end."""
        with suppress(queue.Empty):
            for count in range(64):  # a flood must not keep the buffer waiting
                order = self._inbox.get(not count, POLL)
                if not isinstance(order, Stamped):  # the session is to be closed
                    self._inbox.put(order)
                    return True
                if isinstance(order.gesture, protocol.StopPlaying):
                    return True
                self._shared.guarded(partial(act, order.gesture, order.arrived), order)
        return self._request.id in self._shared.cancels
