"""Guesses which tests will kill a mutant. A bad guess costs time, and never makes a kill."""

import re
from collections import Counter, defaultdict
from itertools import chain, zip_longest


def in_turn(*orders):
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*orders)))))


def _words(text):
    return {word[:6] for word in re.findall("[a-z]{3,}", text.lower())}


class Ordering:
    """For the mutants of one file."""

    def __init__(self, checks, path):
        self._lines = {check: check.lines[path] for check in checks if path in check.lines}
        self._users = defaultdict(list)
        for check in self._lines:
            for word in _words(check.text):
                self._users[word].append(check)
        visits = Counter(chain.from_iterable(self._lines.values()))
        rarity = {check: sum(1 / visits[line] for line in lines) for check, lines in self._lines.items()}
        self._unusual = sorted(rarity, key=lambda check: -rarity[check] / (check.seconds + 0.02))
        self._stories = [check for check in self._unusual if "test_stories" in check.name]

    def _alike(self, *texts):
        """Tests that use the same rare words."""
        likeness = Counter()
        for word in chain.from_iterable(map(_words, texts)):
            for check in self._users[word]:
                likeness[check] += 1 / len(self._users[word])
        return sorted(likeness, key=lambda check: -likeness[check] / (check.seconds + 0.05))

    def tests_for(self, source, mutant, remembered, recent):
        """Every test that reaches the mutant. `recent` killed its neighbours."""
        lines = source.lines_of(mutant)
        alike = self._alike(mutant.key.partition(" ")[2], source.text[mutant.start : mutant.end])
        first, *orders = (
            [check for check in order if not lines.isdisjoint(self._lines.get(check, ()))]
            for order in ([remembered], recent, alike, self._stories, self._unusual)
        )
        return list(dict.fromkeys(first + in_turn(*orders)))
