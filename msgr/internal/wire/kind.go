package wire

// Kind is a message's part in a call. It travels in a field that Ceph reserves,
// and only with ExtCalls.
type Kind uint8

// The kinds of message.
const (
	KindPlain Kind = iota
	KindRequest
	KindReply
	KindError     // the front holds the text
	KindUnhandled // an error: nothing handles the request's type
	KindGoingAway // an error: the request came too late, and did not run
	// KindFragment is no message, but a part of one. See [Begin].
	KindFragment
)

// FirstCallTID starts our calls' TIDs far above the ones that a Ceph peer counts from 1,
// since with Ceph only the TID marks a reply.
const FirstCallTID = 1 << 62

// A trait is something that is true of a kind of message.
type trait uint8

const (
	known   trait = 1 << iota
	answer        // it ends a call
	failure       // the messenger made it, to say why the call has no reply
)

var kinds = [256]trait{
	KindPlain:     known,
	KindRequest:   known,
	KindReply:     known | answer,
	KindError:     known | answer | failure,
	KindUnhandled: known | answer | failure,
	KindGoingAway: known | answer | failure,
}

// Known reports whether a whole message can be of kind k.
func (k Kind) Known() bool { return kinds[k]&known != 0 }

// IsAnswer reports whether the message ends a call.
func (k Kind) IsAnswer() bool { return kinds[k]&answer != 0 }

// IsFailure reports whether the message ends a call with an error.
func (k Kind) IsFailure() bool { return kinds[k]&failure != 0 }
