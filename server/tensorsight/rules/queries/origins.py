"""Follows a value that is not a tensor through the source, back to where it is written down or made.

Syntax proposes each step, and the values that the run saw choose among the proposals.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorsight.core.evidence import Layer, Stack
from tensorsight.core.files import is_config
from tensorsight.core.glimpses import Glimpse
from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries import bindings, sightings
from tensorsight.rules.queries.bindings import Binding
from tensorsight.rules.queries.functions import returns_of
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.places import enclosing
from tensorsight.rules.queries.settings import setting_for
from tensorsight.rules.queries.syntax import is_name, key_path, keys_passed, member_of
from tensorsight.static.syntax.tree import Function, argument, called_name

_LONGEST_CHAIN = 16
_DEEPEST_NESTING = 3
_SETTINGS_WORDS = set(family("dict edict namespace config configuration arg argument param hparam"))
_PASSING_ON = family("int float str bool min max abs round copy deepcopy cast")
_READING_A_MEMBER = family("get pop getattr")
_NONE = Glimpse.of_literal(None)


class Hop(NamedTuple):
    """An expression that holds the value. `callers` is the stack outside its function.

    `relayed` means that it only names a parameter or an attribute that was set from one.
    `default_of` names the parameter that it is the default of, which the first caller left out.
    `flag` is set where the command line gave the value. A statement ends a function with no `return`.
    """

    site: Site
    callers: Stack
    relayed: bool = False
    default_of: str | None = None
    flag: str | None = None


def chain(
    context: Context, site: Site, callers: Stack, layer: Layer | None = None, value: Glimpse | None = None
) -> list[Hop]:
    """The expressions that a value passed through, from its use back to its origin."""
    values = frozenset([value] if value else sightings.seen_at(context, site))
    return _Follower(context, values, layer, _DEEPEST_NESTING).chain(Hop(site, callers))


def chain_inside(context: Context, site: Site, callers: Stack, value: Glimpse) -> list[Hop]:
    """As `chain`, for a value that is in a container, or among the arguments of a call. It may be empty."""
    follower = _Follower(context, frozenset([value]), None, _DEEPEST_NESTING + 1)
    found = follower.inside(Hop(site, callers))
    return follower.chain(found) if found else []


def chain_by_name(context: Context, near: Site, name: str, value: Glimpse) -> list[Hop]:
    """As `chain`, for a value that reached a library under this name by a way that was not seen."""
    follower = _Follower(context, frozenset([value]), None, _DEEPEST_NESTING)
    found = follower.configured(near, [name])
    return follower.chain(found) if found else []


def chosen_at(hops: list[Hop]) -> Hop:
    """Where the value was picked for this use, past any function that only passes it on."""
    return next(hop for hop in hops if not hop.relayed)


@dataclass
class _Follower:
    """`values` are those that it may be following. With none, it takes only steps that leave no choice."""

    context: Context
    values: frozenset[Glimpse]
    layer: Layer | None
    nesting: int

    def chain(self, start: Hop) -> list[Hop]:
        hops = [start]
        while len(hops) < _LONGEST_CHAIN and not hops[-1].flag and (step := self._previous(hops[-1])):
            source, relayed = step
            if any(hop.site == source.site and hop.callers == source.callers for hop in hops):
                break
            hops[-1] = hops[-1]._replace(relayed=relayed)
            hops.append(source)
            self.values = self.values or frozenset(self.context.sightings_at(source.site.span))
        if hops[-1].flag or is_config(hops[-1].site.file.path):
            # The value was picked outside the code, however many names it had on its way in.
            hops[:-1] = [hop._replace(relayed=True) for hop in hops[:-1]]
        return hops

    def inside(self, container: Hop) -> Hop | None:
        """The part of a container that holds the value."""
        hops = self._container_chain(container)
        parts = [Hop(part, hop.callers) for hop in hops for part in bindings.parts_of(hop.site)]
        if (
            hops
            and isinstance(hops[-1].site.node, ast.Call)
            and not any(self._holds(part.site) for part in parts)
        ):
            parts += self._returned_items(hops[-1])
        if holding := [part for part in parts if self._holds(part.site)]:
            # Of two equal numbers, either may be meant.
            is_ambiguous = holding[1:] and any(value.kind == "int" for value in self.values)
            return None if is_ambiguous else holding[0]
        deeper = replace(self, nesting=self.nesting - 1)
        containers = (part for part in parts if self._may_be_container(part.site))
        return next(filter(None, map(deeper.inside, containers)), None) if self.values else None

    def configured(self, site: Site, names: list[str]) -> Hop | None:
        """The one setting, option, field, key or constant of this name and value."""
        if setting := self._setting(names):
            return setting
        found = [
            written
            for item in bindings.mentions(self.context, site, names[-1])
            if (written := _written_setting(item, names[-1], item.file.path != site.file.path))
            if (self._is_unset() if written is item else not self.values or self._holds(written))
        ]
        found = [item for item in found if item.file.path == found[0].file.path]
        return Hop(found[0], ()) if len(found) == 1 else None

    def _setting(self, names: list[str]) -> Hop | None:
        found = {setting_for(self.context, names, value.plain) for value in self.values if value.is_plain}
        settings = [Hop(setting.site, (), flag=setting.flag) for setting in found if setting]
        return settings[0] if len(settings) == 1 else None

    def _previous(self, hop: Hop) -> tuple[Hop, bool] | None:
        site, source = hop.site, None
        match site.node:
            case ast.Name(id=name, ctx=ast.Load()):
                return self._of_variable(hop, name)
            case ast.Name(id=name) if _is_failed_update(self.context, site):
                return self._of_variable(hop, name)
            case ast.Attribute(ctx=ast.Load()) | ast.Subscript(ctx=ast.Load()) if key := member_of(site.node):
                return self._of_member(hop, site.node.value, key)
            case ast.Subscript(value=ast.Attribute(value=held)) if self.context.values_at(site.to(held).span):
                pass
            case ast.Subscript(value=container, ctx=ast.Load()):
                source = self.inside(Hop(site.to(container), hop.callers)) or self._setting(
                    key_path(site.node)
                )
            case ast.IfExp(body=first, orelse=second) | ast.BoolOp(values=[first, *_, second]):
                source = self._one_holding(hop, [first, second])
            case ast.Call(func=callee, args=given) if called_name(site.node) in _READING_A_MEMBER and given:
                owner = getattr(callee, "value", given[0])
                keys = [item.value for item in given[:2] if isinstance(item, ast.Constant)]
                found = self._of_member(hop, owner, keys[0]) if keys and isinstance(keys[0], str) else None
                source = found[0] if found else self._one_holding(hop, given[1:][-1:])
            case ast.Call(args=given) if called_name(site.node) in _PASSING_ON:
                source = self._one_holding(hop, given)
            case ast.Call():
                source = self._returned(hop)
        return (source, False) if source else None

    def _of_variable(self, hop: Hop, name: str) -> tuple[Hop, bool] | None:
        site, file = hop.site, hop.site.file
        functions = [item for item in file.ancestors(site.node) if isinstance(item, Function)]
        for scope in (*functions, file.tree):
            found = [item for item in bindings.variable_bindings(site, name, scope) if item.target != site]
            if isinstance(scope, Function) and (parameter := bindings.parameter_of(scope, name)):
                found.append(Binding(site.to(parameter[0]), None))
            elif isinstance(scope, Function) and name in _collectors(scope) and not found:
                # `*args` and `**kwargs` hold the arguments of the call.
                known = hop.callers if scope is functions[0] else ()
                calls = [self.context.site(known[0])] if known else self._calls_of(site.to(scope))
                return (Hop(calls[0], known[1:]), True) if len(calls) == 1 else None
            if not found:
                continue
            callers = hop.callers if scope in functions[:1] else ()
            binding = self._latest(site, found)
            if binding and isinstance(binding.target.node, ast.arg) and isinstance(scope, Function):
                passed = self._passed(Hop(site, callers), scope, name)
                return (passed, True) if passed else None
            if binding is None:
                return None
            source = self._assigned(binding, callers)
            # A loop's variable only hands on an item of a list that is written elsewhere.
            is_looped = isinstance(binding.target.statement.node, ast.For) or bool(
                enclosing(binding.target, ast.comprehension)
            )
            # A number that has a name only for this one use is picked where it is written.
            is_lone = len(file.scopes.reads.get(name, ())) == 1 and bool(sightings.literal(source.site.node))
            return source, (is_looped or is_lone) and source.site != binding.target
        imported = self.configured(site, [name]) if name in file.imports else None
        return (imported, False) if imported else None

    def _of_member(self, hop: Hop, owner: ast.expr, name: str) -> tuple[Hop, bool] | None:
        site, file = hop.site, hop.site.file
        if binding := self._latest(site, self._stores(site, site.to(owner), name)):
            store = binding.target
            function, cls = store.file.function_of(store.node), store.file.class_of(store.node)
            is_inside = function is file.function_of(site.node)
            is_built = function is not None and function.name == "__init__" and cls is not None
            callers = hop.callers if is_inside else self._construction(cls.name) if cls and is_built else ()
            given = getattr(binding.value and binding.value.node, "id", "")
            is_argument = function is not None and bindings.parameter_of(function, given) is not None
            return self._assigned(binding, callers), is_inside and is_built and is_argument
        for holder in self._container_chain(Hop(site.to(owner), hop.callers)):
            if (part := bindings.named_part(holder.site, name)) and self._may_hold(part):
                return Hop(part, holder.callers), False
        # A tensor's `shape` is not the setting of that name.
        is_tensor = self.context.values_at(site.to(owner).span)
        found = None if is_tensor else self.configured(site, [*key_path(owner), name])
        return (found, False) if found else None

    def _stores(self, site: Site, owner: Site, name: str) -> list[Binding]:
        """The assignments to a member of this name that may be this owner's."""
        context, own_class = self.context, site.file.class_of(site.node)
        owners = frozenset(sightings.seen_at(context, owner))
        near, far = list[Binding](), list[Binding]()
        for item in bindings.mentions(context, site, name):
            if isinstance(item.node, ast.Attribute | ast.Subscript) and (found := bindings.binding_of(item)):
                cls = item.file.class_of(item.node) if is_name(item.node.value, "self") else None
                if cls and is_name(owner.node, "self"):
                    (near if cls is own_class else far).append(found)
                elif (cls and any(value.kind == cls.name for value in owners)) or (
                    not cls and sightings.holds(context, item.to(item.node.value), owners)
                ):
                    near.append(found)
                elif not cls and is_name(owner.node, "self"):
                    far.append(found)
        near = [item for item in near if self._may_hold(item.target)]
        return near or [item for item in far if self._holds(item.target)]

    def _latest(self, use: Site, found: list[Binding]) -> Binding | None:
        """The one that last gave the value before it was used."""
        if len(found) > 1:
            holding = [item for item in found if self._holds(item.target)]
            found = [item for item in holding if not (item.value and item.value.span.contains(use.span))]
        if len(found) < 2:
            return next(iter(found), None)
        times = {item: sightings.last_seen(self.context, item.target, self.values) for item in found}
        now = sightings.last_seen(self.context, use, self.values)
        earlier = (item for item in found if times[item] < now)
        return max(earlier, key=times.__getitem__, default=None)

    def _assigned(self, binding: Binding, callers: Stack) -> Hop:
        source = Hop(binding.value, callers) if binding.value else None
        if source and binding.unpacks:
            source = self.inside(source) or self._setting(key_path(source.site.node))
        return source or Hop(binding.target, callers)

    def _passed(self, hop: Hop, function: Function, name: str) -> Hop | None:
        """The caller's argument for a parameter, or else the parameter's default."""
        _, position, default = bindings.parameter_of(function, name) or (None, None, None)
        # A comprehension has a frame of its own before Python 3.12.
        stack = tuple(span for span in hop.callers if not hop.site.file.span(function).contains(span))
        defined = hop.site.to(function)
        sites = [self.context.site(stack[0])] if stack else self._calls_of(defined)
        calls = {site: site.node for site in sites if isinstance(site.node, ast.Call)}
        given = [site.to(item) for site, call in calls.items() if (item := argument(call, position, name))]
        if passed := [item for item in given if (self._may_hold(item) if stack else self._holds(item))]:
            return Hop(passed[0], stack[1:]) if len(passed) == 1 else None
        if stack and given and function.name == "__init__":  # another instance of the class is meant
            return self._passed(hop._replace(callers=()), function, name)
        for site, call in calls.items():
            for spread in (item.value for item in call.keywords if item.arg is None):
                found = self._of_member(Hop(site.to(spread), stack[1:]), spread, name)
                if found or not self.values:
                    return found[0] if found else None
            # A library may have made the call, as Hydra does from a config file.
            if called_name(call) != _called_as(defined) and site.file.qualified(call.func):
                if setting := self._setting([_called_as(defined), *keys_passed(call), name]):
                    return setting
        if default is None or not self._may_hold(hop.site.to(default)):
            return self._setting([_called_as(defined), name])
        callers = stack or tuple(site.span for site in calls if len(calls) == 1)
        return Hop(hop.site.to(default), callers, default_of=name)

    def _calls_of(self, function: Site) -> list[Site]:
        name = _called_as(function)
        return [
            item for item in bindings.mentions(self.context, function, name) if called_name(item.node) == name
        ]

    def _returned(self, hop: Hop) -> Hop | None:
        """The `return` of the user's function that a call ran. A module is called by another name."""
        if not self.values:
            return None
        name = called_name(hop.site.node) or ""
        named = self._functions(hop.site, name)
        is_imported = hop.site.file.qualified(getattr(hop.site.node, "func", hop.site.node)) is not None
        functions = named or ([] if is_imported else self._functions(hop.site, "forward", "__call__"))
        callers = (hop.site.span, *hop.callers)
        found = [item for function in functions for item in self._results(function, is_named=bool(named))]
        now = sightings.last_seen(self.context, hop.site, self.values)
        direct = [
            item
            for item in found
            if sightings.last_seen(self.context, item, self.values) + 1 == now < math.inf
        ]
        unseen = [item for item in found if not self.context.sightings_at(item.span)]
        best = direct or (found if named and len(found) == 1 else unseen)
        return Hop(best[0], callers) if len(best) == 1 else None

    def _returned_items(self, call: Hop) -> list[Hop]:
        """Those of the tuples that some module returns, where the call does not say which one ran."""
        if call.site.file.qualified(getattr(call.site.node, "func", call.site.node)):
            return []
        functions = self._functions(call.site, "forward")
        results = (item.to(result) for item in functions for result in returns_of(item.node))  # type: ignore[arg-type]
        tuples = (item for item in results if isinstance(item.node, ast.Tuple))
        items = [
            Hop(part, (call.site.span, *call.callers)) for item in tuples for part in bindings.parts_of(item)
        ]
        holding = [item for item in items if self._holds(item.site)]
        return holding if len(holding) == 1 else []

    def _functions(self, near: Site, *names: str) -> list[Site]:
        found = (item for name in names for item in bindings.mentions(self.context, near, name))
        entered = self.context.trace.entered if self.context.trace else None
        return [
            item
            for item in found
            if isinstance(item.node, Function)
            if entered is None or item.file.source.line_span(item.node.lineno) in entered
        ]

    def _results(self, function: Site, is_named: bool) -> Iterator[Site]:
        assert isinstance(function.node, Function)
        for item in map(function.to, returns_of(function.node)):
            if self._holds(item) and (is_named or not any(value.kind == "int" for value in self.values)):
                yield item
        last = function.node.body[-1]
        if _NONE in self.values and not isinstance(last, ast.Return | ast.Raise):
            if is_named or not returns_of(function.node):
                yield function.to(last)

    def _container_chain(self, container: Hop) -> list[Hop]:
        if not self.nesting:
            return []
        while isinstance(part := container.site.node, ast.Subscript) and isinstance(part.slice, ast.Slice):
            container = container._replace(site=container.site.to(part.value))
        values = frozenset(sightings.seen_at(self.context, container.site))
        return replace(self, values=values, nesting=self.nesting - 1).chain(container)

    def _may_be_container(self, site: Site) -> bool:
        seen = sightings.seen_at(self.context, site)
        return not self.context.values_at(site.span) and not any(value.is_plain for value in seen)

    def _one_holding(self, hop: Hop, nodes: Iterable[ast.expr]) -> Hop | None:
        holding = [site for site in map(hop.site.to, nodes) if self._holds(site)]
        return Hop(holding[0], hop.callers) if len(holding) == 1 else None

    def _construction(self, kind: str) -> Stack:
        candidates = [self.layer, *self.context.evidence.layers]
        return next((item.stack for item in candidates if item and item.kind == kind), ())

    def _is_unset(self) -> bool:
        """As an option is that has no default."""
        return bool(self.values) and self.values <= {_NONE, Glimpse.of_literal(False)}

    def _holds(self, site: Site) -> bool:
        return sightings.holds(self.context, site, self.values)

    def _may_hold(self, site: Site) -> bool:
        return sightings.may_hold(self.context, site, self.values)


def _is_failed_update(context: Context, target: Site) -> bool:
    """As in `total += loss`, which read its target and wrote nothing."""
    statement = target.statement
    stops = (failure.stack[0] for failure in context.evidence.failures if failure.stack)
    return isinstance(statement.node, ast.AugAssign) and any(map(statement.span.contains, stops))


def _collectors(function: Function) -> list[str]:
    return [item.arg for item in (function.args.vararg, function.args.kwarg) if item]


def _called_as(function: Site) -> str:
    name, cls = getattr(function.node, "name", ""), function.file.class_of(function.node)
    return cls.name if cls and name == "__init__" else name


def _written_setting(item: Site, name: str, with_globals: bool) -> Site | None:
    node, parent = item.node, item.file.parent(item.node)
    if isinstance(node, ast.Name):
        scope = bindings.scope_of(item)
        is_setting = isinstance(scope, ast.ClassDef) or (with_globals and scope is item.file.tree)
        binding = bindings.binding_of(item) if is_setting else None
        return binding.value if binding and not binding.unpacks else None
    if isinstance(node, ast.keyword) and has_word([called_name(parent)], _SETTINGS_WORDS):
        return item.to(node.value) if sightings.literal(node.value) and name != "default" else None
    if called_name(node) == "add_argument":
        return bindings.named_part(item, "default") or item
    return bindings.named_part(item, name) if isinstance(node, ast.Dict) else None
