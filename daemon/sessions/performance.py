"""One `play` job: it opens the device and the ports, attends to requests between blocks, and keeps the take."""

import queue
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np

from nexttake.bridge import protocol
from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.protocol import Gesture, Play
from nexttake.daemon.audio.notes import merged
from nexttake.daemon.audio.recorder import Recorder, drop_logs, recording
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
            shared.store.save(session.record)  # so that what a kill leaves has a session to join
            sound, record = player.sound, self._work.record(session.record.seed)
            timeline = round(session.record.end * sound.rate)
            with recording(self._work.destination, sound.channels, sound.rate, timeline, record) as recorder:
                try:
                    self._play(player, speaker, ports, recorder)
                except (NexttakeError, OSError) as error:  # the device has gone or the disk is full
                    fault = from_os(error) if isinstance(error, OSError) else error
                speaker.is_flowing = False
        self._keep(player, recorder.seconds)
        if fault or request.id in shared.cancels:
            raise fault or cancelled()

    def _play(self, player: Player, speaker: Speaker, ports: Ports, recorder: Recorder) -> None:
        ends, reported = np.inf, 0.0
        while player.duet.clock < ends:
            player.fill(speaker, ports, recorder)
            if time.monotonic() > reported + REPORTING:
                reported = time.monotonic()
                recorder.note(player.played, player.duet.heard, player.duet.mind.steering.bpm)
                recorder.seal()
                self._shared.send(player.progress(self._request.id, speaker))
            if ends < np.inf:
                time.sleep(POLL)
            elif self._attend(partial(player.act, speaker=speaker, ports=ports)):
                player.duet.act(protocol.Rest(), 0)
                player.release(ports)
                ends = player.duet.clock + FADING * RATE

    def _keep(self, player: Player, seconds: float) -> None:
        session, played = self._session, player.played.all()
        take = self._work.drafted(0, 0, {"path": self._work.destination.suffix})
        with suppress(OSError):  # with the disk full, the audio goes alone
            take = draft_midi(self._work, player.duet.mind, played, seconds)
        try:
            stream = session.engine.resume(player.sound, player.duet.finish(), session.silence())
            notes = merged(played, player.duet.heard.notes(seconds))
            session.commit("stretch", self._request.id, notes, seconds, stream)
        finally:
            drop_logs(self._work.destination)
            self._shared.send(take)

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
