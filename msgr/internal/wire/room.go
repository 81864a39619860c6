package wire

// NoteSize is the size of a note. A Room frame is a run of them, by which two ends agree on
// what may be sent next. Each is
//
//	Op (1 byte), Level (1), Bytes (8), Messages (4)
//
// All that the notes say ends with their socket.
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
	// OpEcho says that they have been read.
	OpEcho
)

// A Note is one entry of a Room frame.
type Note struct {
	Op       Op
	Level    Level
	Bytes    uint64
	Messages uint32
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
		return Note{}, nil, Malformed("a %v frame ends within a note", TagRoom)
	}
	n = Note{Op(b[0]), Level(b[1]), le.Uint64(b[2:]), le.Uint32(b[10:])}
	if n.Op < OpGrant || n.Op > OpEcho || n.Level >= Levels || n.Bytes > maxNoteBytes {
		return Note{}, nil, Malformed("a %v frame has a note of type %d, for %d bytes at level %d", TagRoom, n.Op, n.Bytes, uint8(n.Level))
	}
	return n, b[NoteSize:], nil
}

// A TransferID names one of the messages that are crossing a socket in fragments.
type TransferID uint64

// Begin starts a message that travels in fragments. Each is a message frame of
// KindFragment, whose TID is the ID and whose data is the payload's next bytes. Only the
// last has a Seq, which is the whole message's. An empty one abandons the message.
type Begin struct {
	ID     TransferID
	Header Header
	// Lens are those of front, middle and data.
	Lens [MaxSegments - 1]uint32
}

func (f *Begin) fields(c *codec) {
	var header [HeaderSize]byte
	f.Header.Put(header[:])
	u64(c, &f.ID)
	c.fixed(header[:])
	f.Header.Get(&header)
	for i := range f.Lens {
		u32(c, &f.Lens[i])
	}
}

// Append encodes the frame's segment. Like a Credit, it needs no allocation.
func (f *Begin) Append(b []byte) []byte {
	c := codec{b: b}
	f.fields(&c)
	return c.b
}

// Parse undoes Append.
func (f *Begin) Parse(b []byte) error {
	c := codec{b: b, parsing: true}
	f.fields(&c)
	if c.err != nil {
		return Malformed("bad %v frame: %w", TagBegin, c.err)
	}
	return nil
}
