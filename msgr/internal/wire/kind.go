package wire

// Kind is a message's part in a call. It travels in a field that Ceph reserves,
// and only with ExtCalls.
type Kind uint8

// The kinds of message. Those after KindUnhandled need ExtLevels.
const (
	KindPlain Kind = iota
	KindRequest
	KindReply
	KindError     // the front holds the text, the middle a [Status], and the data any details
	KindUnhandled // an error: nothing handles the request's type
	KindGoingAway // an error: the request came too late, and did not run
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
	known   trait = 1 << iota
	call          // it starts a call
	inCall        // it belongs to a call that has started, and so travels at LevelAnswer
	answer        // it ends a call
	failure       // the messenger made it, to say why the call has no reply
	signal        // the messenger made it, and the application never sees it
)

var kinds = func() (all [256]trait) {
	for kind, traits := range map[Kind]trait{
		KindRequest:     call,
		KindOpen:        call,
		KindReply:       inCall | answer,
		KindError:       inCall | answer | failure,
		KindCallerData:  inCall,
		KindHandlerData: inCall,
	} {
		all[kind], all[kind|WithMetadata] = known|traits, known|traits
	}
	all[KindPlain] = known
	all[KindUnhandled], all[KindGoingAway] = all[KindError], all[KindError]
	all[KindCallerSignal], all[KindHandlerSignal] = known|inCall|signal, known|inCall|signal
	return all
}()

// Base returns k without [WithMetadata].
func (k Kind) Base() Kind { return k &^ WithMetadata }

// HasMetadata reports whether the message's front starts with metadata.
func (k Kind) HasMetadata() bool { return k&WithMetadata != 0 }

// NeedsLevels reports whether only a peer with ExtLevels knows the kind.
func (k Kind) NeedsLevels() bool { return k > KindUnhandled }

// Known reports whether a whole message can be of kind k.
func (k Kind) Known() bool { return kinds[k]&known != 0 }

// IsCall reports whether the message starts a call.
func (k Kind) IsCall() bool { return kinds[k]&call != 0 }

// InCall reports whether the message belongs to a call that has started.
func (k Kind) InCall() bool { return kinds[k]&inCall != 0 }

// IsAnswer reports whether the message ends a call.
func (k Kind) IsAnswer() bool { return kinds[k]&answer != 0 }

// IsFailure reports whether the message ends a call with an error.
func (k Kind) IsFailure() bool { return kinds[k]&failure != 0 }

// IsSignal reports whether the message carries a [Signal].
func (k Kind) IsSignal() bool { return kinds[k]&signal != 0 }
