package scripts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A script is one RPC. Its steps are played one at a time, so each must be able to finish.
type script struct {
	method shape
	// path is the method's name, unless it names none.
	path string
	// The client calls Invoke, or else opens a stream of some shape, as a rule the method's.
	invokes bool
	client  shape

	metadata    metadata.MD
	token       token
	hasDeadline bool
	steps       []step
}

type shape struct{ uploads, downloads bool }

func (s shape) path() string { return fmt.Sprintf("/s/%t-%t", s.uploads, s.downloads) }

type action string

const (
	clientOpens      action = "client opens"
	clientSends      action = "client sends"
	clientCloses     action = "client half-closes"
	clientReceives   action = "client receives"
	clientReadsHead  action = "client reads the header"
	clientCancels    action = "client cancels"
	handlerStarts    action = "handler starts"
	handlerSends     action = "handler sends"
	handlerReceives  action = "handler receives"
	handlerSetsHead  action = "handler sets the header"
	handlerSendsHead action = "handler sends the header"
	handlerSetsTrail action = "handler sets the trailer"
	handlerSeesEnd   action = "handler waits for its context"
	handlerReturns   action = "handler returns"
)

type step struct {
	action action
	value  value
	// byContext has the handler use grpc.SetHeader and its like, and not the stream's methods.
	byContext bool
	metadata  metadata.MD
	err       error
	// isRace says that the RPC's end is on its way, so that a send may or may not learn of it.
	isRace bool
	// seesStatus says that the step ends the RPC with the server's status, and so has its trailer.
	seesStatus bool
	// thenCancels says that the client has had two responses. The newest grpc-go leaves it to
	// end a stream, and never ends a call of Invoke, so there the script stops.
	thenCancels bool
}

// Both ends have these limits.
const maxReceive, maxSend = 4096, 6000

// A value is a message, by its size or its flaw.
type value int

const (
	unencodable value = -1
	undecodable value = -2
)

func (v value) message() any {
	switch v {
	case unencodable:
		return "not a message"
	case undecodable:
		return wrapperspb.Bytes([]byte{0xff}) // It is received as a string.
	}
	return wrapperspb.String(strings.Repeat("v", int(v)))
}

func (v value) failsSender() bool   { return v == unencodable || v > maxSend }
func (v value) failsReceiver() bool { return v == undecodable || v > maxReceive }

// An unnumberedError has a status, whose code its author forgot.
type unnumberedError struct{}

func (unnumberedError) Error() string                { return "the disk is full" }
func (e unnumberedError) GRPCStatus() *status.Status { return status.New(codes.OK, e.Error()) }

var (
	detailed, _ = status.New(codes.NotFound, "no such chunk").WithDetails(wrapperspb.Int32(7))
	failures    = []error{
		detailed.Err(), errors.New("a chunk is on fire"), io.EOF, context.Canceled, context.DeadlineExceeded, unnumberedError{},
		status.Error(codes.Unavailable, ""), status.Error(1000, "a chunk of our own"), status.Error(codes.Aborted, " chunk\r\n%20é\xff\xfe "),
		fmt.Errorf("a chunk: %w", status.Error(codes.DataLoss, "gone")), status.Error(codes.Internal, strings.Repeat("chunk", 500)),
	}

	soundMetadata = []metadata.MD{
		nil, {}, {"key": {"one"}}, {"key": {"two", "", "three"}}, {"key": {}}, {"other_1.x-y": {" a,b "}}, {"raw-bin": {"\x00\xff\r\n", ""}},
		{"authorization": {"the context's"}}, {"content-type": {"text/html"}, "grpc-status": {"5"}, "te": {"x"}, ":path": {"/elsewhere"}},
	}
	// gRPC's rules forbid these. HTTP/2 could carry the first kind, and not the second.
	unusualMetadata   = []metadata.MD{{"key": {"é"}}, {"key": {"a\tb"}}, {"key!": {"one"}}}
	malformedMetadata = []metadata.MD{{"Key": {"one"}, "key": {"two"}}, {"key": {"a\r\nb"}}, {"a key": {"one"}}}

	tokens = []token{
		{pairs: map[string]string{"Authorization": "the call's"}}, {pairs: map[string]string{"key": "a\nb"}}, {needsSecurity: true},
		{err: errors.New("no token")}, {err: status.Error(codes.NotFound, "no token")}, {err: status.Error(codes.PermissionDenied, "no token")},
	}
)

// An author draws a script. It follows the RPC only so far as to know which steps can finish,
// with one result. What those results are is for grpc-go to say.
type author struct {
	*rand.Rand
	script
	// requests and responses have been sent and not received.
	requests, responses []value

	isHalfClosed, hasRequest                bool
	hasStarted, hasReturned, hasSeenEnd     bool
	hasSentHeader                           bool
	hasEnded, hasAborted, isOver, isCutting bool
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (a *author) oneIn(n int) bool { return a.IntN(n) == 0 }
func (a *author) shape() shape     { return shape{a.oneIn(2), a.oneIn(2)} }
func (a *author) isUnary() bool    { return a.method == shape{} }
func (a *author) isRunning() bool  { return a.hasStarted && !a.hasReturned }
func (a *author) isLive() bool     { return !a.hasEnded && !a.hasAborted }

func (a *author) value() value {
	if a.oneIn(8) {
		return pick(a.Rand, unencodable, undecodable, maxReceive+1, maxSend+1)
	}
	return pick[value](a.Rand, 0, 1, 10, 2100, maxReceive-3)
}

func draw(seed uint64) script {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 0))}
	a.open()
	for !a.isCutting && (!a.isOver || a.isRunning() || a.oneIn(2)) {
		switch {
		case a.isRunning() && !a.isLive() && !a.hasSeenEnd:
			a.hasSeenEnd = true
			a.add(step{action: handlerSeesEnd})
		case a.invokes && !a.isOver && a.canReceive():
			a.clientReceives()
		case a.oneIn(2):
			a.clientStep()
		default:
			a.handlerStep()
		}
	}
	return a.script
}

func (a *author) add(s step) {
	if !a.isCutting {
		a.steps = append(a.steps, s)
	}
}

// miscount marks a step at which a method gets too many or too few requests.
func (a *author) miscount() {
	a.hasEnded = true
	a.isCutting = !countsRequests
}

func (a *author) open() {
	a.method, a.hasDeadline = a.shape(), a.oneIn(2)
	if a.client = a.method; a.oneIn(5) {
		a.client = a.shape()
	}
	a.invokes = a.client == shape{} && !a.oneIn(4)
	if a.path = a.method.path(); a.oneIn(40) {
		a.path, a.hasEnded = pick(a.Rand, "/s/nothing", "/no.Such/method", "nonsense", "/"), true
	}
	switch a.metadata = pick(a.Rand, soundMetadata...); {
	case a.oneIn(40):
		a.metadata, a.isCutting = pick(a.Rand, append(malformedMetadata, unusualMetadata...)...), true
	case a.oneIn(8):
		a.token = tokens[0]
	case a.oneIn(30) && a.client.uploads:
		a.token, a.isCutting = pick(a.Rand, tokens[2:]...), true
	case a.oneIn(10) && a.invokes && !a.hasEnded:
		a.token, a.isCutting = pick(a.Rand, tokens[1:]...), true
	}
	if !a.invokes {
		a.steps = []step{{action: clientOpens}}
		return
	}
	first := step{action: clientOpens}
	if !a.isCutting {
		first.value = a.value()
	}
	a.steps = []step{first}
	if a.isCutting || first.value.failsSender() {
		a.steps, a.isCutting = append(a.steps, step{action: clientReceives}), true
		return
	}
	a.requests, a.isHalfClosed = []value{first.value}, true
	a.decodeUnary()
}

// decodeUnary follows what the server does by itself before it calls a unary handler.
func (a *author) decodeUnary() {
	switch n := len(a.requests); {
	case !a.isUnary() || a.hasStarted || !a.isLive():
	case n > 0 && a.requests[0].failsReceiver():
		a.hasEnded = true
	case n > 1 || n == 0 && a.isHalfClosed:
		a.miscount()
	}
}

func (a *author) abort() { a.hasAborted, a.isOver = a.hasAborted || !a.isOver, true }

func (a *author) clientStep() {
	// A client that sends one value opens its stream with that.
	isOpen := a.client.uploads || a.isHalfClosed
	switch n := a.IntN(20); {
	case n < 1 && a.isLive():
		a.add(step{action: clientCancels})
		a.abort()
	case a.invokes:
	case n < 8 && len(a.requests) < 4 && (!a.isHalfClosed || a.oneIn(20)):
		a.clientSends()
	case n >= 8 && n < 10 && (a.client.uploads && !a.isHalfClosed || a.oneIn(10)):
		a.add(step{action: clientCloses})
		a.isHalfClosed = true
		a.decodeUnary()
	case n >= 10 && n < 13 && isOpen && !a.hasAborted && (a.hasSentHeader || a.hasEnded):
		a.add(step{action: clientReadsHead})
	case n >= 13 && isOpen && a.canReceive():
		a.clientReceives()
	}
}

func (a *author) clientSends() {
	v := a.value()
	if a.hasEnded && !a.isOver && (v.failsSender() || a.isHalfClosed) {
		return // Either end's fault could be the RPC's.
	}
	a.add(step{action: clientSends, value: v, isRace: a.hasEnded})
	if v.failsSender() || a.isHalfClosed {
		a.abort()
		return
	}
	a.requests, a.isHalfClosed = append(a.requests, v), !a.client.uploads
	a.decodeUnary()
}

func (a *author) canReceive() bool {
	n := len(a.responses)
	switch {
	case a.hasAborted: // What had arrived may or may not still be read.
		return n == 0 && !a.hasEnded
	case a.isOver:
		return a.client.downloads
	case a.client.downloads:
		return n > 0 || a.hasEnded
	}
	return n > 1 || n == 1 && a.responses[0].failsReceiver() || a.hasEnded
}

func (a *author) clientReceives() {
	s, n, hasTwo := step{action: clientReceives}, len(a.responses), false
	switch {
	case a.isOver:
	case n > 0 && a.responses[0].failsReceiver():
		a.abort()
	case n > 1 && !a.client.downloads:
		hasTwo, s.thenCancels = true, !a.invokes
		a.abort()
	case n > 0 && a.client.downloads:
		a.responses = a.responses[1:]
	default:
		a.isOver, s.seesStatus = true, true
	}
	a.add(s)
	a.isCutting = hasTwo && a.invokes
}

func (a *author) handlerStep() {
	if !a.hasStarted {
		if a.isLive() && (a.isHalfClosed || a.client.uploads && !a.isUnary()) {
			a.hasStarted = true
			a.add(step{action: handlerStarts})
		}
		return
	}
	switch n := a.IntN(20); {
	case a.hasReturned:
	case n < 5 && !a.isUnary():
		a.handlerReceives()
	case n < 11 && !a.isUnary() && len(a.responses) < 4:
		if v := a.value(); !a.waitsForStatus(v) {
			a.add(step{action: handlerSends, value: v})
			a.respond(v)
		}
	case n >= 11 && n < 17:
		a.handlerSetsMetadata(pick(a.Rand, handlerSetsHead, handlerSendsHead, handlerSetsTrail))
	case n >= 17:
		a.handlerReturns()
	}
}

func (a *author) respond(v value) {
	switch {
	case !a.isLive():
	case v.failsSender():
		a.hasEnded = true
	default:
		a.responses, a.hasSentHeader = append(a.responses, v), true
	}
}

func (a *author) handlerReceives() {
	n := len(a.requests)
	switch isOnly := !a.method.uploads && !a.hasRequest; {
	case !a.isLive() && (n > 0 || a.isHalfClosed), a.isLive() && n == 0 && !a.isHalfClosed:
		return // It may or may not see what had arrived, or it would wait.
	case !a.isLive():
	case n > 0 && a.requests[0].failsReceiver():
		a.hasEnded = true
	case isOnly && n != 1:
		a.miscount()
	case isOnly && !a.isHalfClosed:
		return
	case n > 0:
		a.requests, a.hasRequest = a.requests[1:], true
	}
	a.add(step{action: handlerReceives})
}

func (a *author) handlerSetsMetadata(action action) {
	s := step{action: action, byContext: a.isUnary() || a.oneIn(2), metadata: pick(a.Rand, soundMetadata...)}
	isChecked, isRefused := !s.byContext && action != handlerSetsTrail, false
	switch {
	case a.oneIn(6):
		s.metadata, isRefused = pick(a.Rand, unusualMetadata...), isChecked
	case a.oneIn(6) && isChecked:
		s.metadata, isRefused = pick(a.Rand, malformedMetadata...), true
	}
	a.add(s)
	a.hasSentHeader = a.hasSentHeader || action == handlerSendsHead && !isRefused && a.isLive()
}

func (a *author) handlerReturns() {
	s := step{action: handlerReturns}
	if a.oneIn(15) { // Nothing checks this until it reaches the client.
		a.add(step{action: handlerSetsTrail, byContext: true, metadata: pick(a.Rand, malformedMetadata...)})
	}
	if a.oneIn(2) {
		s.err = pick(a.Rand, failures...)
	} else if a.isUnary() {
		s.value = a.value()
		a.respond(s.value)
	}
	a.add(s)
	a.hasReturned, a.hasEnded = true, true
}
