package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	// Magic begins both greetings. Its first byte is not text, so a listener
	// knows most ordinary clients by theirs.
	Magic = "\x89MPATH\r\n"

	// HelloSize is the size of the dialler's greeting.
	HelloSize = 40
	// ReplySize is the size of the listener's.
	ReplySize = 16

	version  = 1
	flagOpen = 1
)

// ErrNotMultipath means that the far end speaks some other protocol.
var ErrNotMultipath = errors.New("the peer is not a multipath listener")

// HasMagic reports whether b, however short, could be the start of a greeting.
func HasMagic(b []byte) bool {
	n := min(len(b), len(Magic))
	return string(b[:n]) == Magic[:n]
}

// A Token names a socket. It is random, and only the two ends know it.
type Token [16]byte

// A Hello is the dialler's greeting.
type Hello struct {
	Open    bool // the socket is to be made if it does not exist
	Slot    Slot
	Token   Token
	Attempt uint64 // rises with each hello of the socket, and starts at 1
}

// Append appends h to b.
func (h Hello) Append(b []byte) []byte {
	var flags byte
	if h.Open {
		flags = flagOpen
	}
	b = append(append(b, Magic...), version, flags, byte(h.Slot), 0, 0, 0, 0, 0)
	return binary.LittleEndian.AppendUint64(append(b, h.Token[:]...), h.Attempt)
}

// ParseHello parses a hello. The verdict is Welcome if it is well formed.
func ParseHello(b *[HelloSize]byte) (Hello, Verdict) {
	h := Hello{Open: b[9] == flagOpen, Slot: Slot(b[10]), Token: Token(b[16:32]), Attempt: binary.LittleEndian.Uint64(b[32:])}
	switch {
	case b[8] != version:
		return Hello{}, BadVersion
	case !HasMagic(b[:]) || b[9] > flagOpen || h.Slot >= MaxPaths || h.Attempt == 0:
		return Hello{}, BadHello
	}
	return h, Welcome
}

// A Verdict is the listener's answer to a hello.
type Verdict uint8

// The verdicts. All but the first refuse the path.
const (
	Welcome Verdict = iota
	UnknownSocket
	Stale
	BadVersion
	BadHello
)

// String says why a path was refused.
func (v Verdict) String() string {
	switch v {
	case Welcome:
		return "welcome"
	case UnknownSocket:
		return "it does not know the socket: the socket has ended there, or the path leads to another peer"
	case Stale:
		return "a later attempt at this path has joined"
	case BadVersion:
		return "it speaks another version of the protocol"
	case BadHello:
		return "the hello is malformed"
	default:
		return fmt.Sprintf("reason %d", uint8(v))
	}
}

// AppendReply appends the listener's greeting to b.
func AppendReply(b []byte, v Verdict) []byte {
	return append(append(b, Magic...), version, byte(v), 0, 0, 0, 0, 0, 0)
}

// ParseReply parses the listener's greeting, which has the magic.
func ParseReply(b *[ReplySize]byte) Verdict {
	if b[8] != version {
		return BadVersion
	}
	return Verdict(b[9])
}
