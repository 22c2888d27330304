"""The ZIP records that an .npz is made of (PKWARE's APPNOTE, section 4.3)."""

from struct import Struct

LOCAL = b"PK\x03\x04"
DESCRIPTOR = b"PK\x07\x08"
CENTRAL = b"PK\x01\x02"
END64 = b"PK\x06\x06"
LOCATOR64 = b"PK\x06\x07"
END = b"PK\x05\x06"

# Each struct below describes the fields that follow a record's signature.
LOCAL_FIELDS = Struct("<HHHHHIIIHH")
#: CRC, packed size, size
DESCRIPTOR_FIELDS = Struct("<III")
DESCRIPTOR64_FIELDS = Struct("<IQQ")
#: made by, then as a local header, comment length, disk, two attributes, local header's offset
CENTRAL_FIELDS = Struct("<HHHHHHIIIHHHHHII")
#: record size, two versions, two disks, two entry counts, directory size, directory offset
END64_FIELDS = Struct("<QHHIIQQQQ")
#: disk, offset of the ZIP64 end record, number of disks
LOCATOR64_FIELDS = Struct("<IQI")
#: two disks, two entry counts, directory size, directory offset, comment length
END_FIELDS = Struct("<HHHHIIH")
#: tag, length
EXTRA_FIELDS = Struct("<HH")

ZIP64_TAG = 1
UNICODE_NAME_TAG = 0x7075
ZIP64_VERSION = 45
IN_ZIP64 = 0xFFFFFFFF  # The real value is in the ZIP64 extra field or end record.

STORED, DEFLATED = 0, 8
ENCRYPTED, HAS_DESCRIPTOR, UTF8_NAME = 0x2061, 0x8, 0x800
