"""The catalog file: a CSV of instance types, or a scrape of Karpenter's metrics."""

import csv
import io
import re
from decimal import Decimal
from pathlib import Path

import msgspec

from pipeline.model import names
from pipeline.model.base import DOLLAR, Price, Resources, StowageError
from pipeline.model.catalog import Catalog, InstanceType, Offering
from pipeline.model.eks import GIB, MIB, default_allocatable
from pipeline.model.quantity import parse_quantity, write_quantity
from pipeline.watcher.instance_types import AWS_LABEL, AWS_LABELS, catalog_of, implied_labels, usual_pod_limit
from pipeline.watcher.prices import is_scrape, read_scrape
from pipeline.watcher.sheet import Row, SheetError, decimal_mark, read_number, read_sheet
from pipeline.watcher.sources import sources

MOST_BYTES = 256 * MIB

_ON_DEMAND, _SPOT = "on_demand_usd_per_hour", "spot_usd_per_hour"
_NEEDED = ("name", "vcpu", "memory_mib")
_LABELS = {column: AWS_LABEL + column for column in ("category", "family", "generation", "size")} | {"arch": names.ARCH}
_ALLOCATABLE = {
    "alloc_cpu_milli": (names.CPU, 1),
    "alloc_memory_mib": (names.MEMORY, MIB),
    "alloc_ephemeral_gib": (names.STORAGE, GIB),
}
_ACCELERATOR = ("accelerator_resource", "accelerator_count", "accelerator_name")
_COLUMNS = ("name", *_LABELS, *_NEEDED[1:], *_ALLOCATABLE, "max_pods", *_ACCELERATOR, _ON_DEMAND, _SPOT, "zone")
_SYNONYMS = {"spot_price": _SPOT, "spot_price_usd_per_hour": _SPOT, "spot": _SPOT, names.ZONE: "zone"}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_GPU_MAKERS = {"nvidia.com/gpu": "nvidia", "amd.com/gpu": "amd", "habana.ai/gaudi": "habana"}
_WELL_KNOWN = (*AWS_LABELS, *_GPU_MAKERS, names.ARCH, names.OS, names.REGION, "hugepages-2Mi", "hugepages-1Gi")
_RESOURCE_PREFIXES = (names.HUGEPAGES_PREFIX, names.ATTACHMENTS_PREFIX, "resource:", "aws.amazon.com/neuron")
_LABEL_DOMAINS = re.compile(r"label:.*|[^/]*|([^/]*\.)?(kubernetes\.io|k8s\.io|k8s\.aws|karpenter\.[a-z.]+)/.*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)
_KEY = re.compile(rf"(label:|resource:)?([a-z0-9][a-z0-9.-]{{0,252}}/)?{_LABEL_VALUE.pattern}", re.ASCII)
_COUNTED = re.compile(r"(count|memory|mhz|bandwidth|nvme|cpu|generation)$")


def read_catalog(path: str | Path) -> Catalog:
    if Path(path).is_dir():
        raise StowageError(f"{path}: a catalog is one file, and this is a folder")
    found = list(sources(path, MOST_BYTES))
    if len(found) != 1 or not found[0].named:
        raise StowageError(f"{path}: this is a workbook or an archive; save the catalog as CSV")
    text = found[0].text.decode(errors="replace")
    try:
        return read_scrape(text) if is_scrape(text) else _CatalogSheet(text).read()
    except ValueError as error:
        raise StowageError(f"{found[0].name}: {error}") from None


class _CatalogSheet:
    def __init__(self, text: str) -> None:
        headings, self.rows, delimiter = read_sheet(text, (*_COLUMNS, *_SYNONYMS, *_WELL_KNOWN), _NEEDED)
        for synonym in _SYNONYMS.keys() & headings:
            for row in self.rows:
                if synonym in row.cells:
                    row.cells[_SYNONYMS[synonym]] = row.cells.pop(synonym)
        self.headings = [_SYNONYMS.get(heading, heading) for heading in headings]
        if _ON_DEMAND not in self.headings and _SPOT not in self.headings:
            raise SheetError(f"it has no column {_ON_DEMAND}; leave its cells empty where a price is not known")
        prices = (row.cells.get(column, "") for row in self.rows for column in (_ON_DEMAND, _SPOT))
        self.mark = decimal_mark(prices) or ("." if delimiter == "," else "")
        further = [each for each in self.headings if each not in _COLUMNS and _KEY.fullmatch(each)]
        self.labels = [each for each in further if not _is_resource(each)]
        # Nothing in "example.com/fpga" says which it is, so a column of quantities serves as both.
        self.resources = [each for each in further if _is_resource(each) or self._holds_quantities(each)]

    def _holds_quantities(self, column: str) -> bool:
        if _LABEL_DOMAINS.fullmatch(column):
            return False
        try:
            return any([parse_quantity(column, row.cells.get(column, "0")) for row in self.rows])  # noqa: C419
        except ValueError:
            return False

    def read(self) -> Catalog:
        types: dict[str, tuple[InstanceType, dict[str, str], int]] = {}
        prices: dict[str, dict[tuple[str, str], Price | None]] = {}
        for row in filter(_is_a_type, self.rows):
            name, zone = self._label(row, "name"), self._label(row, "zone")
            facts = {column: cell for column, cell in row.cells.items() if column not in (_ON_DEMAND, _SPOT, "zone")}
            if name not in types:
                types[name] = self._type(row), facts, row.line
            elif facts != types[name][1] and not _is_same_machine(self._type(row), types[name][0]):
                raise SheetError(f"line {row.line}: {name} is described otherwise on line {types[name][2]}")
            offered = {names.SPOT: self._price(row, _SPOT)} if _SPOT in row.cells else {}
            if _ON_DEMAND in row.cells or not offered:
                offered[names.ON_DEMAND] = self._price(row, _ON_DEMAND)
            for capacity_type, price in offered.items():
                if prices.setdefault(name, {}).setdefault((zone, capacity_type), price) != price:
                    raise SheetError(f"line {row.line}: {name} has another {capacity_type} price above")
        if not types:
            raise SheetError("it has no instance types")
        keys = [each.removeprefix("label:") for each in self.labels]
        keys += [key for column, key in _LABELS.items() if column in self.headings]
        return catalog_of(
            [msgspec.structs.replace(kind, offerings=_offerings(prices[name])) for name, (kind, *_) in types.items()],
            keys,
        )

    def _type(self, row: Row) -> InstanceType:
        cells, name = row.cells, self._label(row, "name")
        for column in _NEEDED:
            if column not in cells or (column != "name" and not self._number(row, column)):
                raise SheetError(f"line {row.line}: {column} is empty or zero")
        cpu, memory = int(self._number(row, "vcpu") * 1000), int(self._number(row, "memory_mib", whole=True))
        labels, extended = implied_labels(name, cpu, memory), self._extended(row)
        if maker := _GPU_MAKERS.get(cells.get("accelerator_resource", "")):
            own = {"manufacturer": maker, "count": str(extended.get(cells["accelerator_resource"], 0))}
            own |= {"name": self._label(row, "accelerator_name")} if "accelerator_name" in cells else {}
            labels |= {f"{AWS_LABEL}gpu-{key}": value for key, value in own.items()}
        labels |= {key: self._label(row, column).lower() for column, key in _LABELS.items() if column in cells}
        for column in self.labels:
            # A column such as "notes" is not held to the rules for labels.
            if column in cells and ("/" in column or _LABEL_VALUE.fullmatch(cells[column])):
                labels[column.removeprefix("label:")] = self._label(row, column)
        labels[names.ARCH] = _ARCHITECTURES.get(labels[names.ARCH], labels[names.ARCH])

        pods = int(self._number(row, "max_pods", whole=True)) if "max_pods" in cells else usual_pod_limit(name, cpu)
        allocatable = default_allocatable(cpu, memory, pods, labels[names.ARCH]) | extended
        for column, (resource, unit) in _ALLOCATABLE.items():
            if column in cells:
                allocatable[resource] = int(self._number(row, column, whole=resource != names.STORAGE) * unit)
        disk = (allocatable[names.STORAGE] + GIB) * 10 // 9  # before the kubelet's 1 GiB and its tenth for evictions
        capacity = allocatable | {names.CPU: cpu, names.MEMORY: memory * MIB, names.STORAGE: disk}
        if allocatable[names.CPU] > cpu or allocatable[names.MEMORY] > memory * MIB:
            raise SheetError(f"line {row.line}: {name} has more allocatable than its vcpu or memory_mib")
        if max(capacity.values()) >= 1 << 60:
            raise SheetError(f"line {row.line}: {name} is larger than any machine")
        return InstanceType(name, labels, capacity, allocatable, ())

    def _extended(self, row: Row) -> Resources:
        amounts = {}
        if "accelerator_resource" in row.cells:
            if "accelerator_count" not in row.cells:
                raise SheetError(f"line {row.line}: it has an accelerator_resource and no accelerator_count")
            amounts[row.cells["accelerator_resource"]] = int(self._number(row, "accelerator_count", whole=True))
        for column in self.resources:
            resource, cell = column.removeprefix("resource:"), row.cells.get(column, "0")
            try:
                is_number = not cell[-1].isalpha()
                amounts[resource] = parse_quantity(resource, f"{read_number(cell, self.mark):f}" if is_number else cell)
            except ValueError as error:
                raise SheetError(f"line {row.line}, column {column}: {error}") from None
        return {resource: amount for resource, amount in amounts.items() if amount}

    def _number(self, row: Row, column: str, whole: bool = False) -> Decimal:
        try:
            return read_number(row.cells[column], self.mark, whole)
        except SheetError as error:
            raise SheetError(f"line {row.line}, column {column}: {error}") from None

    def _price(self, row: Row, column: str) -> Price | None:
        if column not in row.cells:
            return None
        if (dollars := self._number(row, column)) > 1_000_000:
            raise SheetError(f"line {row.line}, column {column}: {row.cells[column]!r} is no price for an hour")
        return round(dollars * DOLLAR)

    def _label(self, row: Row, column: str) -> str:
        """A spreadsheet rewrites what it takes for a truth value or a number."""
        cell = row.cells.get(column, "")
        if not cell or (cell.isascii() and cell.isdigit()):
            return cell
        if cell.lower() in ("true", "false"):
            return cell.lower()
        if cell[0].isdigit() and _LABELS.get(column, column).startswith(AWS_LABEL) and _COUNTED.search(column):
            return str(int(self._number(row, column, whole=True)))
        if not _LABEL_VALUE.fullmatch(cell):
            raise SheetError(f"line {row.line}, column {column}: {cell[:70]!r} cannot be the value of a label")
        return cell


def _is_resource(column: str) -> bool:
    return column.startswith(_RESOURCE_PREFIXES) or column in _GPU_MAKERS


def _is_a_type(row: Row) -> bool:
    """Not a total, a comment or a note below the table."""
    name = row.cells.get("name", "")
    if name.startswith("#") or name.lower().rstrip(":") in ("total", "totals", "grand total", "sum", "average"):
        return False
    return len(row.cells) > 1 or bool(re.fullmatch(r"[\w-]+[._][\w.-]+", name))


def _is_same_machine(one: InstanceType, other: InstanceType) -> bool:
    return (one.capacity, one.allocatable, one.labels) == (other.capacity, other.allocatable, other.labels)


def _offerings(prices: dict[tuple[str, str], Price | None]) -> tuple[Offering, ...]:
    return tuple([Offering(capacity_type, prices[zone, capacity_type], zone) for zone, capacity_type in sorted(prices)])


def write_catalog(catalog: Catalog) -> str:
    """One row for each type and zone. Reserved offerings are left out: they come from node classes."""
    usual = {names.CPU, names.MEMORY, names.PODS, names.STORAGE}
    resources = sorted({name for kind in catalog.types for name in kind.allocatable} - usual)
    implied = {*_LABELS.values(), names.INSTANCE_TYPE, f"{AWS_LABEL}cpu", f"{AWS_LABEL}memory"}
    labels = sorted(set(catalog.label_keys).union(*(kind.labels for kind in catalog.types)) - implied)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    headings = [column for column in _COLUMNS if column not in _ACCELERATOR]
    headings += [name if _is_resource(name) else f"resource:{name}" for name in resources]
    headings += [key if _LABEL_DOMAINS.fullmatch(key) and key not in _COLUMNS else f"label:{key}" for key in labels]
    writer.writerow(map(_inert, headings))
    for kind in catalog.types:
        room, prices = kind.allocatable, {(each.zone, each.capacity_type): each.price for each in kind.offerings}
        before = [kind.name, *(kind.labels.get(key, "") for key in _LABELS.values())]
        before += [_decimal(kind.capacity[names.CPU], 1000), _decimal(kind.capacity[names.MEMORY], MIB)]
        before += [_decimal(room.get(resource), unit) for resource, unit in (*_ALLOCATABLE.values(), (names.PODS, 1))]
        after = [write_quantity(name, room[name]) if name in room else "" for name in resources]
        after += [kind.labels.get(key, "") for key in labels]
        for zone in sorted({zone for zone, capacity_type in prices if capacity_type != names.RESERVED}):
            offered = [_decimal(prices.get((zone, each)), DOLLAR) for each in (names.ON_DEMAND, names.SPOT)]
            writer.writerow(map(_inert, [*before, *offered, zone, *after]))
            if offered[1] and not offered[0] and (zone, names.ON_DEMAND) in prices:
                # Beside a spot price, an empty cell means "not offered". Alone, it means "price unknown".
                writer.writerow(map(_inert, [*before, "", "", zone, *after]))
    return text.getvalue()


def _decimal(amount: int | None, unit: int) -> str:
    return "" if amount is None else f"{Decimal(amount) / unit:f}"


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
