"""The scripts of sites that give up, start again, ask the wrong question or are slow."""

import contextlib

from fedgrove import RoundRefused, UploadDropped
from tests.faults.chaos.leaves import Files, Published, Script


class Careless(Script):
    min_sites = 2

    def take_part(self, sent, layers):
        if self.rng.random() < 0.05:  # The script is run again, and does not call `latest()`.
            with contextlib.suppress(ConnectionError):
                earlier, self.client = self.client, self.connect()
                earlier.close()
        last = self.client.last_result
        sent.basis, sent.min_sites = last and str(last.aggregation_id), self.min_sites
        sent.label = "men" if self.rng.random() < 0.04 else None
        timeout = self.rng.uniform(0, 0.1) if self.rng.random() < 0.15 else None
        try:
            self.call(layers, label=sent.label, timeout=timeout)
        except (TimeoutError, RoundRefused, UploadDropped) as error:
            notes = " ".join(getattr(error, "__notes__", ()))
            sent.taken_back = not isinstance(error, TimeoutError) or "has been taken back" in notes
            if isinstance(error, UploadDropped):
                raise
        else:
            result = self.client.last_result
            sent.aggregation_id, sent.stale = str(result.aggregation_id), result.stale

    def call(self, layers, **options):
        self.client.exchange(layers, self.history.weighting, **options)


class CarelessSums(Careless):
    min_sites = 3

    def connect(self):
        return super().connect(min_sites=self.min_sites)

    def call(self, layers, **options):
        self.client.sum(dict(zip(("marks", "numbers"), layers, strict=True)), **options)


class _Slow:
    def training_s(self):
        return super().training_s() * self.rng.choice([0.2, 0.2, 10])


class SlowFiles(_Slow, Files):
    def take_part(self, sent, layers):
        last = self.client.last_result
        sent.basis = last and str(last.aggregation_id)
        with contextlib.suppress(RoundRefused):
            super().take_part(sent, layers)


class SlowPublished(_Slow, Published):
    _holds = None

    def take_part(self, sent, layers):
        sent.basis = self._holds
        super().take_part(sent, layers)
        self._holds = sent.aggregation_id or self._holds


SLIPS = {
    "careless": Careless,
    "careless sums": CarelessSums,
    "slow files": SlowFiles,
    "slow published": SlowPublished,
}
