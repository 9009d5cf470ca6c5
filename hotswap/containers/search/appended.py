"""A ZIP archive that follows a program, as in a zipapp, a PEX file or a self-extracting archive."""

from collections.abc import Iterator

from hotswap.containers import formats
from hotswap.containers.archives import zip_archive, zip_records
from hotswap.containers.archives.cursor import Damaged, gather
from hotswap.containers.archives.streams import Allowance
from hotswap.containers.base import Buffer
from hotswap.containers.search.source import Source


def members(file: Source) -> Iterator[tuple[str, Buffer]]:
    """Those that a search of the file's own bytes cannot see into."""
    try:
        origin = zip_records.origin(file)
        archive = zip_archive.Zip(Source(file.size - origin, lambda at, size: file.fetch(origin + at, size)))
    except Damaged:
        return  # It was a mere magic.
    allowance = Allowance(file.size)
    for member, entry in enumerate(archive.entries):
        is_plain = entry.method == zip_archive.STORED and zip_archive.is_readable(entry)
        if not is_plain or formats.is_archive(archive.head(member)):
            yield entry.name, gather(allowance.charged(archive.pieces(entry)))
