package clustersim

import (
	"errors"
	"strconv"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A stage is how far a call has got.
type stage uint8

const (
	unsent stage = iota
	midFrame
	betweenFragments
	written
	received
	inHandler
	replyQueued
	replyWritten
	replyArriving
)

// A callPlan is the part of a letter that only a call has.
type callPlan struct {
	ending ending
	answer body
	// code is that of its handler's error, or zero for an error that has none.
	code msgr.Code
	// metadata goes with the request, and answerMetadata with the reply or the error.
	metadata, answerMetadata msgr.Metadata
	// into is the size of the place for the reply's data, if not zero.
	into int

	// cancels says that its timeout is no deadline, but when its caller cancels it.
	cancels bool
	// lag is how long after its deadline its context ends, as on a busy machine. So the
	// handler's may end first.
	lag time.Duration
	// cancelAt, if not zero, is the stage at which its caller cancels it.
	cancelAt stage
	// dither, if not zero, is how long it waits before it does.
	dither time.Duration
	// heeds says that its handler stops work when its context ends, and outwaits that it
	// works until then.
	heeds, outwaits bool

	stream *streamPlan
}

// A streamPlan has what each end of a stream sends.
type streamPlan struct {
	up, down flow
	// deaf says that the handler reads nothing, and halfCloses that it calls CloseSend.
	deaf, halfCloses bool
	// cutShort says that the caller sends half of its pieces, cancels, and at once half-closes.
	cutShort bool
	// breaksOff says that the handler defers Close, sends half of its pieces, and fails. Overruns
	// says that it sends half, waits for its deadline, and returns nil.
	breaksOff, overruns bool
}

// A flow is one direction of a stream.
type flow struct {
	pieces []body
	// written says that the pieces' data is given to Write. Otherwise each is a message.
	written bool
	reading reading
	buffer  int           // the size of each read
	pause   time.Duration // before the first read
}

func (f *flow) half() *flow {
	half := *f
	half.pieces = f.pieces[:len(f.pieces)/2]
	return &half
}

func (f *flow) size() (n int) {
	for _, piece := range f.pieces {
		n += piece.size()
	}
	return n
}

// A reading is the method by which a flow is read.
type reading uint8

const (
	byReceive reading = iota
	byRead
	byReadInto
)

// metadataRoom is more than any letter's metadata takes, with its error's details.
const metadataRoom = 128

func (l *letter) givesUp() bool {
	return l.timeout > 0 || l.cancelAt != unsent || l.stream != nil && l.stream.cutShort
}

func (l *letter) details() []byte { return l.answer[2][:min(len(l.answer[2]), metadataRoom/2)] }

func (l *letter) failure() error {
	if l.code == msgr.CodeOK {
		return errors.New(failureText)
	}
	return &msgr.Error{Code: l.code, Text: failureText, Details: l.details(), Metadata: l.answerMetadata}
}

// tapped reports whether the judge can read the frames on the sockets.
func (s *settings) tapped() bool { return !s.secure && !s.compress && !s.multipath }

func (p *plan) drawCard() card {
	c := card{borrows: !p.oneIn(4), lags: p.oneIn(2), burst: pick(p, 0, 4*kib, 4*kib, 32*kib)}
	c.copies = c.borrows && !p.oneIn(3)
	return c
}

func (p *plan) drawCall(l *letter) {
	l.ending, l.answer = pick(p, replies, replies, replies, replies, fails, forgets), p.drawBody()
	l.code = pick(p, msgr.CodeOK, msgr.CodeNotFound, msgr.CodeResourceExhausted, msgr.CodeUnavailable)
	l.metadata, l.answerMetadata = p.drawMetadata(l.body), p.drawMetadata(l.answer)
	switch {
	case p.oneIn(20):
		l.kind = typeUnhandled
	case p.oneIn(8):
		l.stream = &streamPlan{up: p.drawFlow(), down: p.drawFlow(), deaf: p.oneIn(8), halfCloses: p.oneIn(2)}
		l.retained = l.retained || l.kind != typeConcurrent
		l.ending = pick(p, replies, forgets, fails)
	case p.oneIn(2):
		l.into = max(len(l.answer[2])+pick(p, 0, 0, 0, 0, 1, kib, kib, -1), 0)
	}
	if p.impatient && p.oneIn(2) {
		p.drawGivingUp(l)
	}
	l.heeds = l.mayBlock() && p.oneIn(2)
	l.outwaits = l.heeds && l.givesUp() && l.cancelAt <= inHandler && p.oneIn(2)
	if l.stream != nil {
		p.drawStreamEnd(l)
	}
	if l.timeout > 0 && !l.cancels && p.oneIn(2) {
		l.lag = p.upTo(liveness / 10)
	}
}

func (p *plan) drawStreamEnd(l *letter) {
	switch s := l.stream; p.below(8) {
	case 0:
		s.cutShort = true
	case 1:
		s.breaksOff, l.ending = true, fails
	case 2:
		s.overruns, l.ending, l.timeout, l.cancels = true, forgets, 1+p.upTo(liveness), false
	}
}

func (p *plan) drawGivingUp(l *letter) {
	if p.oneIn(3) {
		l.timeout, l.cancels = 1+p.upTo(pick(p, cardTime, 10*cardTime, liveness/10, liveness)), p.oneIn(2)
		return
	}
	l.cancelAt = pick(p, midFrame, betweenFragments, written, received, inHandler, replyQueued, replyWritten, replyArriving, replyArriving)
	if p.oneIn(3) {
		l.dither = p.upTo(2 * cardTime)
	}
	if !p.tapped() || p.maxSize < 400*kib {
		return
	}
	// Only a large message is ever caught part-way, and only a huge one goes in fragments.
	size := p.bulkSize + p.below(16*kib)
	if p.oneIn(4) {
		size = 70*kib + p.below(100*kib)
	}
	switch {
	case l.cancelAt <= betweenFragments:
		l.body, l.metadata = p.cutBody(size), nil
	case l.cancelAt >= replyQueued && l.stream == nil:
		l.answer, l.answerMetadata, l.ending = p.cutBody(size), nil, replies
		if size < 64*kib { // It lands only if it is all data.
			l.answer = body{2: corpus[:size]}
		}
		l.into = len(l.answer[2])
	}
}

func (p *plan) drawMetadata(beside body) msgr.Metadata {
	if !p.oneIn(4) || beside.size()+metadataRoom > p.maxSize {
		return nil
	}
	return msgr.Metadata{"trace": {strconv.Itoa(p.rand.Int()), ""}, "": {"\x00"}}
}

func (p *plan) drawFlow() flow {
	f := flow{written: p.oneIn(2), reading: pick(p, byReceive, byRead, byReadInto), pause: p.upTo(pick(p, p.works...))}
	count, draw := p.below(6), p.drawBody
	switch {
	case p.oneIn(12): // More bytes than the first window holds.
		draw = func() body { return p.cutBody(p.below(min(100*kib, p.maxSize))) }
	case p.oneIn(100): // More messages.
		count, draw = 300, func() body { return p.cutBody(p.below(8)) }
	}
	size := 0
	for range count {
		piece := draw()
		f.pieces, size = append(f.pieces, piece), size+len(piece[2])
	}
	f.buffer = 1 + size/8 + p.below(size+1)
	return f
}
