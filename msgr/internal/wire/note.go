package wire

import "time"

// NoteSize is the size of a note. A Notes frame is a run of them, by which two ends agree on
// what has arrived and what may be sent next. Each is
//
//	Op (1 byte), Level (1), Bytes (8), Messages (4)
//
// All that the notes say of room ends with their socket.
const NoteSize = 14

// An Op is what a note says.
type Op uint8

// What a receiver says of a level.
const (
	// OpGrant promises room for so much more.
	OpGrant Op = iota + 1
	// OpFull says that the last OpAsk cannot be met yet.
	OpFull

	// What a sender says of a level.

	// OpAsk asks for room for a next message of Bytes.
	OpAsk
	// OpBacklog follows an OpAsk, and says how much is waiting in all.
	OpBacklog
	// OpForget withdraws an OpAsk.
	OpForget
	// OpReturn gives back room that was promised.
	OpReturn

	// What is said of the whole socket.

	// OpMark says that so many Bytes have been sent, and asks for an OpEcho of that.
	OpMark
	// OpEcho says that they have been read, and in Messages when: see [Micros].
	OpEcho
	// OpAck acknowledges the messages up to the number in Bytes. It is also the heartbeat.
	OpAck
	// OpHurry asks for an OpAck now.
	OpHurry
)

// A Note is one entry of a Notes frame.
type Note struct {
	Op       Op
	Level    Level
	Bytes    uint64
	Messages uint32
}

// Micros is the low bits of some clock, in microseconds. Only differences mean anything.
type Micros uint32

// MicrosOf returns a time since some start as Micros.
func MicrosOf(d time.Duration) Micros { return Micros(d / time.Microsecond) }

// Since returns m less another, which is within half an hour of it.
func (m Micros) Since(other Micros) time.Duration {
	return time.Duration(int32(m-other)) * time.Microsecond
}

// maxNoteBytes keeps sums of notes far from overflow.
const maxNoteBytes = 1 << 60

// Append encodes the note.
func (n Note) Append(b []byte) []byte {
	return le.AppendUint32(le.AppendUint64(append(b, byte(n.Op), byte(n.Level)), n.Bytes), n.Messages)
}

// ParseNote parses the first note of b, and returns the rest.
func ParseNote(b []byte) (n Note, rest []byte, err error) {
	if len(b) < NoteSize {
		return Note{}, nil, Malformed("a %v frame ends within a note", TagNotes)
	}
	n = Note{Op(b[0]), Level(b[1]), le.Uint64(b[2:]), le.Uint32(b[10:])}
	if n.Op < OpGrant || n.Op > OpHurry || n.Level >= Levels || n.Bytes > maxNoteBytes {
		return Note{}, nil, Malformed("a %v frame has a note of type %d, for %d bytes at level %d", TagNotes, n.Op, n.Bytes, uint8(n.Level))
	}
	return n, b[NoteSize:], nil
}
