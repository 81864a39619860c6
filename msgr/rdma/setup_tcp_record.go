package rdma

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A record is how Ceph names a queue pair: 64 characters and a NUL. Its fields,
// in hexadecimal, are the LID, the queue pair, its first PSN, the peer's queue
// pair if that is known, and the GID.
//
//	0000:00000011:00abcdef:00000000:00000000000000000000ffff0a000001
//
// We mark our first record by starting the fourth field with "0x". Ceph reads that
// as the same number, and never writes it.
type record struct {
	verbs.Endpoint
	peerQP verbs.QPNumber
	ours   bool
}

const (
	recordText = 64
	recordSize = recordText + 1
	// recordStart is enough of a stream to tell a record from a messenger's banner.
	recordStart = len("0000:")

	// Ceph's queue pairs always have these.
	cephMTU   = 1024
	cephReads = 1
)

var (
	recordPattern      = regexp.MustCompile(`^([0-9a-f]{4}):00([0-9a-f]{6}):00([0-9a-f]{6}):0([0x])([0-9a-f]{6}):([0-9a-f]{32})$`)
	recordStartPattern = regexp.MustCompile(`^[0-9a-f]{0,4}$|^[0-9a-f]{4}:`)
)

// mayStartRecord reports whether a record could start with b.
func mayStartRecord(b []byte) bool { return recordStartPattern.Match(b) }

func (r record) encode() []byte {
	mark := '0'
	if r.ours {
		mark = 'x'
	}
	return fmt.Appendf(nil, "%04x:%08x:%08x:0%c%06x:%x\x00", r.LID, r.QP, r.PSN, mark, r.peerQP, r.GID[:])
}

// opening returns the record as a dialler sends it. One that names no queue pair
// lacks its NUL: Ceph aborts on an address that it cannot connect to, but merely
// refuses a record that is short.
func (r record) opening() []byte {
	if r.short() {
		return r.encode()[:recordText]
	}
	return r.encode()
}

func (r record) short() bool { return r.ours && r.QP == 0 }

// parseRecord parses the text of a record, without its NUL.
func parseRecord(text []byte) (r record, err error) {
	fields := recordPattern.FindSubmatch(text)
	if fields == nil {
		return r, fmt.Errorf("the peer sent %q, which is not an RDMA set-up record", text)
	}
	number := func(digits []byte) uint32 {
		n, _ := strconv.ParseUint(string(digits), 16, 32) // The pattern has checked them.
		return uint32(n)
	}
	r.LID, r.QP, r.PSN = uint16(number(fields[1])), verbs.QPNumber(number(fields[2])), number(fields[3])
	r.ours, r.peerQP = fields[4][0] == 'x', verbs.QPNumber(number(fields[5]))
	_, err = hex.Decode(r.GID[:], fields[6])
	return r, err
}
