"""`SpendLimit` caps what an operation, a tenant or a client may spend."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from math import inf

from .. import takeover
from ..clock import SYSTEM_CLOCK, Clock
from ..options import check_count, check_number, check_type
from ..store import Store
from .account import Account, Amount

PREFIX = "tryspan:spend:1:"  # 1 is the version of the format


class SpendLimit:
    """`cost` is in US dollars, and `period` in seconds from the first request. Without one, the limit never renews.

    Processes share a limit by its `name`, through its own `state` or that of the client.
    """

    def __init__(
        self,
        *,
        cost: float | None = None,
        tokens: int | None = None,
        period: float | None = None,
        name: str | None = None,
        state: str | None = None,
    ) -> None:
        check_number("cost", cost, unit="dollars")
        check_count("tokens", None if tokens == 0 else tokens)
        check_number("period", period)
        check_type("name", name, str)
        check_type("state", state, str)
        if cost is None and tokens is None:
            raise ValueError("a SpendLimit needs cost=, tokens= or both")
        if period in (0, inf):
            raise ValueError("period must be above 0 and finite; leave it out for a limit that never renews")
        if name == "" or (state and not name):
            raise ValueError("name must not be empty, and a limit with state needs one")
        self.cost, self.tokens, self.period, self.name = cost, tokens, period, name
        self._own = Account(Store(), "", period)
        self._shared = _shared_account(state, name, period) if state and name else None
        self._clock: Clock = SYSTEM_CLOCK

    def __repr__(self) -> str:
        given = {"name": self.name, "cost": self.cost, "tokens": self.tokens, "period": self.period}
        return f"SpendLimit({', '.join(f'{name}={value!r}' for name, value in given.items() if value is not None)})"

    @property
    def spent(self) -> float:
        """In this period: dollars, or tokens for a limit on tokens alone. With state, it asks the server."""
        account = self.account(None, takeover.current.clock or self._clock)
        spent = account.store.read(self._clock, account.scope, account.spent)
        return round(spent.tokens) if self.cost is None else spent.dollars

    def is_reached_by(self, amount: Amount) -> bool:
        """Sums of prices are not exact, so one that is a hair below the cap has reached it."""
        is_over_cost = self.cost is not None and amount.dollars >= self.cost * (1 - 1e-9)
        return is_over_cost or (self.tokens is not None and amount.tokens >= self.tokens)

    def account(self, state: str | None, clock: Clock) -> Account:
        """Where this limit is kept. Once a client with `state` has used it, that is the server."""
        self._clock = clock
        if (fresh := takeover.current.stores) is not None:
            store = fresh.setdefault(self._own.store, Store())
            return store.local(Account, lambda: Account(store, "", self.period))
        if state and self.name and not self._shared:
            with self._own.store.lock:
                if not self._shared:
                    self._shared = _shared_account(state, self.name, self.period)
                    self._shared.carry_over(self._own.store.peek(clock, "", self._own.spent))
        return self._shared or self._own


def limits_in(given: SpendLimit | Iterable[SpendLimit] | None) -> tuple[SpendLimit, ...]:
    limits = () if given is None else tuple(given) if isinstance(given, Iterable) else (given,)
    for each in limits:
        check_type("spend_limit", each, SpendLimit, optional=False)
    return limits


@cache
def _shared_account(state: str, name: str, period: float | None) -> Account:
    """One for each process, however often the limit is made again. A day's limit and a month's may have one name."""
    from ..shared.store import shared_store

    return Account(shared_store(state, PREFIX), f"{name}:{period or 0:.15g}", period)
