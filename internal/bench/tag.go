package bench

// A Tag identifies a request, and is the whole of a reply. A system carries it
// unchanged, and need not look inside.
//
// The tag of a request for work, and of its reply:
//
//	63  62       61     60 59 58  57 … 42  41 … 0
//	0   checked  empty  faults    flow     sequence number
//
// The tag of a probe, which is a question from the harness, and of its answer:
//
//	63  62 … 56  55 … 0
//	1   kind     answer
type Tag uint64

const (
	tagProbe   Tag = 1 << 63
	tagChecked Tag = 1 << 62 // The payload is the tag's pattern.
	tagEmpty   Tag = 1 << 61 // A checked request has no payload, on purpose.

	// The server sets these in a reply, to say what was wrong with the request.
	tagCorrupt    Tag = 1 << 60
	tagDuplicated Tag = 1 << 59
	tagReordered  Tag = 1 << 58
	tagFaults         = tagCorrupt | tagDuplicated | tagReordered

	flowShift   = 42
	maxFlows    = 1 << 16
	maxSequence = 1<<flowShift - 1

	kindShift = 56
	maxAnswer = 1<<kindShift - 1
)

// The probes. The first four mark a place in a conn's stream; the rest ask about
// the server's process.
const (
	probeHello Tag = tagProbe | iota<<kindShift
	probeBegin
	probeEnd
	probeNudge
	probeCPU
	probeAllocs
	probeMemory
	probeGoroutines
)

// IsChecked reports whether t's payload is verified. If not, [Responder.Answer]
// does not read it, and [Flow.Payload] gives bytes that never change.
func (t Tag) IsChecked() bool { return t&(tagProbe|tagChecked) == tagChecked }

func (t Tag) isProbe() bool    { return t&tagProbe != 0 }
func (t Tag) sequence() uint64 { return uint64(t & maxSequence) }
func (t Tag) flow() uint16     { return uint16(t >> flowShift) }
func (t Tag) kind() Tag        { return t &^ maxAnswer }
func (t Tag) answer() uint64   { return uint64(t & maxAnswer) }
