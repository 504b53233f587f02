"""Links one AMDGPU object file into a code object: the shared ELF file that ROCm loads.

llvmlite has no linker. The job is small, since the object refers to nothing outside itself, and to its own
parts only by their distance.
"""

from __future__ import annotations

import io
import struct
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

from assay.errors import InternalError

_HEADER, _SEGMENT, _SECTION = map(struct.Struct, ("<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<IIQQQQIIQQ"))
_SYMBOL, _TAG = struct.Struct("<IBBHQQ"), struct.Struct("<qQ")
_PAGE, _SHARED_OBJECT, _AMDGPU = 4096, 3, 224
_PROGBITS, _SYMTAB, _STRTAB, _HASH, _DYNAMIC, _NOTE, _DYNSYM = 1, 2, 3, 5, 6, 7, 11
_WRITTEN, _LOADED, _CODE = 1, 2, 4  # flags of a section
_LOAD_SEGMENT, _DYNAMIC_SEGMENT, _NOTE_SEGMENT, _SEGMENTS = 1, 2, 4, 5
_RUN, _WRITE, _READ = 1, 2, 4  # flags of a segment
_GLOBAL_OF, _PROTECTED = {"STT_OBJECT": 0x11, "STT_FUNC": 0x12}, 3
# R_AMDGPU_REL32, REL64, REL32_LO and REL32_HI: the bytes that each writes, and the bits that it skips first.
_RELOCATIONS = {4: (4, 0), 5: (8, 0), 10: (4, 0), 11: (4, 32)}


class _Section(NamedTuple):
    type: int
    flags: int
    alignment: int
    size: int
    link: str = ""
    entry_size: int = 0


def linked(object_file: bytes) -> bytes:
    elf = ELFFile(io.BytesIO(object_file))
    parts = {name: elf.get_section_by_name(name) for name in (".note", ".rodata", ".text")}
    table: Any = elf.get_section_by_name(".symtab")
    exports = [table.get_symbol(number) for number in range(table["sh_info"], table.num_symbols())]
    names = _strings([symbol.name for symbol in exports])
    chains = _hash_table([symbol.name for symbol in exports])
    symbols_size = _SYMBOL.size * (1 + len(exports))

    def kept(name: str, type: int, flags: int) -> _Section:
        part: Any = parts[name]
        return _Section(type, flags, part["sh_addralign"], part["sh_size"])

    sections = {
        ".note": kept(".note", _NOTE, _LOADED),
        ".dynsym": _Section(_DYNSYM, _LOADED, 8, symbols_size, ".dynstr", _SYMBOL.size),
        ".hash": _Section(_HASH, _LOADED, 4, len(chains), ".dynsym", 4),
        ".dynstr": _Section(_STRTAB, _LOADED, 1, len(names)),
        ".rodata": kept(".rodata", _PROGBITS, _LOADED),
        ".text": kept(".text", _PROGBITS, _LOADED | _CODE),
        ".dynamic": _Section(_DYNAMIC, _LOADED | _WRITTEN, 8, 6 * _TAG.size, ".dynstr", _TAG.size),
        ".symtab": _Section(_SYMTAB, 0, 8, symbols_size, ".strtab", _SYMBOL.size),
        ".strtab": _Section(_STRTAB, 0, 1, len(names)),
    }
    titles = _strings([*sections, ".shstrtab"])
    sections[".shstrtab"] = _Section(_STRTAB, 0, 1, len(titles))
    places, end = _laid_out(sections)
    numbers = {name: number for number, name in enumerate(["", *sections])}

    def home(symbol: Any) -> str:
        index = symbol["st_shndx"]
        name = elf.get_section(index).name if isinstance(index, int) else None
        if name not in parts:
            raise InternalError(f"the AMD code does not link: it needs `{symbol.name or name}`")
        return str(name)

    symbols = bytes(_SYMBOL.size)
    for symbol in exports:
        kind, section = _GLOBAL_OF.get(symbol["st_info"]["type"]), home(symbol)
        extent = places[section] + symbol["st_value"], symbol["st_size"]
        symbols += _SYMBOL.pack(_find(names, symbol.name), kind, _PROTECTED, numbers[section], *extent)
    # DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL
    tags = {
        4: places[".hash"],
        5: places[".dynstr"],
        6: places[".dynsym"],
        10: len(names),
        11: _SYMBOL.size,
        0: 0,
    }
    contents = {name: part.data() for name, part in parts.items() if part}
    contents |= {".dynsym": symbols, ".symtab": symbols, ".dynstr": names, ".strtab": names, ".hash": chains}
    contents |= {".dynamic": b"".join(_TAG.pack(*tag) for tag in tags.items()), ".shstrtab": titles}

    image = bytearray(end)
    for name, content in contents.items():
        image[places[name] : places[name] + len(content)] = content
    for name in parts:
        relocations: Any = elf.get_section_by_name(".rela" + name)
        for entry in relocations.iter_relocations() if relocations else ():
            symbol = table.get_symbol(entry["r_info_sym"])
            address = places[home(symbol)] + symbol["st_value"] + entry["r_addend"]
            _relocate(image, entry["r_info_type"], places[name] + entry["r_offset"], address)

    sizes = _HEADER.size, _SEGMENT.size, _SEGMENTS, _SECTION.size, len(numbers), numbers[".shstrtab"]
    header = _HEADER.pack(
        object_file[:16], _SHARED_OBJECT, _AMDGPU, 1, 0, sizes[0], end, elf["e_flags"], *sizes
    )
    header += _segments(sections, places)
    image[: len(header)] = header
    image += bytes(_SECTION.size)
    for name, s in sections.items():
        place = places[name] if s.flags else 0, places[name], s.size
        first_global = int(s.type in (_SYMTAB, _DYNSYM))
        links = numbers[s.link], first_global
        image += _SECTION.pack(
            _find(titles, name), s.type, s.flags, *place, *links, s.alignment, s.entry_size
        )
    return bytes(image)


def _laid_out(sections: dict[str, _Section]) -> tuple[dict[str, int], int]:
    """Each section's place in the file, which is its address too. Other rights need another page."""
    places, end, flags = {}, _HEADER.size + _SEGMENTS * _SEGMENT.size, _LOADED
    for name, section in sections.items():
        alignment = _PAGE if section.flags not in (0, flags) else section.alignment
        places[name] = end + -end % alignment
        end, flags = places[name] + section.size, section.flags
    return places, end + -end % 8


def _segments(sections: dict[str, _Section], places: dict[str, int]) -> bytes:
    def segment(type: int, flags: int, start: int, last: str, alignment: int) -> bytes:
        size = places[last] + sections[last].size - start
        return _SEGMENT.pack(type, flags, start, start, start, size, size, alignment)

    return (
        segment(_LOAD_SEGMENT, _READ, 0, ".rodata", _PAGE)
        + segment(_LOAD_SEGMENT, _READ | _RUN, places[".text"], ".text", _PAGE)
        + segment(_LOAD_SEGMENT, _READ | _WRITE, places[".dynamic"], ".dynamic", _PAGE)
        + segment(_DYNAMIC_SEGMENT, _READ | _WRITE, places[".dynamic"], ".dynamic", 8)
        + segment(_NOTE_SEGMENT, _READ, places[".note"], ".note", 4)
    )


def _relocate(image: bytearray, kind: int, place: int, address: int) -> None:
    if kind not in _RELOCATIONS:
        raise InternalError(f"the AMD code does not link: it has a relocation of type {kind}")
    size, skipped = _RELOCATIONS[kind]
    image[place : place + size] = (((address - place) >> skipped) % (1 << 8 * size)).to_bytes(size, "little")


def _strings(names: list[str]) -> bytes:
    return "\0".join(["", *names, ""]).encode()


def _find(strings: bytes, name: str) -> int:
    return strings.index(_strings([name])) + 1


def _hash_table(names: list[str]) -> bytes:
    """System V's, with a bucket for each symbol. Symbol 0 is the empty one, and ends a chain."""
    buckets, chains = [0] * len(names), [0]
    for number, name in enumerate(names, 1):
        bucket = ELFHashTable.elf_hash(name) % len(buckets)
        chains.append(buckets[bucket])
        buckets[bucket] = number
    words = len(buckets), len(chains), *buckets, *chains
    return struct.pack(f"<{len(words)}I", *words)
