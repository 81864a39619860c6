package wire

// Kind is a message's part in a call. It travels in a field that Ceph reserves,
// and never to Ceph.
type Kind uint8

// The kinds of message.
const (
	KindPlain Kind = iota
	KindRequest
	KindReply
	KindError // the front holds the text, the middle a [Status], and the data any details
	// KindFragment is no message, but a part of one. See [Begin].
	KindFragment
	// KindOpen is a request that opens a stream.
	KindOpen
	// Each end numbers its own calls, so these say whose call their TID names.
	KindCallerData
	KindHandlerData
	KindCallerSignal // its type is a [Signal]
	KindHandlerSignal

	// WithMetadata is added to the kind of a message whose front starts with metadata.
	WithMetadata Kind = 0x80
)

// FirstCallTID starts our calls' TIDs far above the ones that a Ceph peer counts from 1,
// since with Ceph only the TID marks a reply.
const FirstCallTID = 1 << 62

// A trait is something that is true of a kind of message.
type trait uint8

const (
	known      trait = 1 << iota
	call             // it starts a call
	inCall           // it belongs to a call that has started, and so takes no level's room
	answer           // it ends a call
	signal           // the messenger made it, and the application never sees it
	fromCaller       // its TID is one of the sender's
)

var kinds = func() (all [256]trait) {
	for kind, traits := range map[Kind]trait{
		KindRequest:     call | fromCaller,
		KindOpen:        call | fromCaller,
		KindReply:       inCall | answer,
		KindError:       inCall | answer,
		KindCallerData:  inCall | fromCaller,
		KindHandlerData: inCall,
	} {
		all[kind], all[kind|WithMetadata] = known|traits, known|traits
	}
	all[KindPlain] = known
	all[KindCallerSignal], all[KindHandlerSignal] = known|inCall|signal|fromCaller, known|inCall|signal
	return all
}()

// Base returns k without [WithMetadata].
func (k Kind) Base() Kind { return k &^ WithMetadata }

// HasMetadata reports whether the message's front starts with metadata.
func (k Kind) HasMetadata() bool { return k&WithMetadata != 0 }

// SuitsCeph reports whether a message of the kind means anything as a plain one.
func (k Kind) SuitsCeph() bool { return k <= KindReply }

// Known reports whether a whole message can be of kind k.
func (k Kind) Known() bool { return kinds[k]&known != 0 }

// IsCall reports whether the message starts a call.
func (k Kind) IsCall() bool { return kinds[k]&call != 0 }

// InCall reports whether the message belongs to a call that has started.
func (k Kind) InCall() bool { return kinds[k]&inCall != 0 }

// IsAnswer reports whether the message ends a call.
func (k Kind) IsAnswer() bool { return kinds[k]&answer != 0 }

// FromCaller reports whether the message is from the end that made its call.
func (k Kind) FromCaller() bool { return kinds[k]&fromCaller != 0 }

// IsSignal reports whether the message carries a [Signal].
func (k Kind) IsSignal() bool { return kinds[k]&signal != 0 }
