package clustersim

import (
	"bytes"
	"errors"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A reader judges what one end of a stream reads.
type reader struct {
	judge  *judge
	letter *letter
	flow   *flow
	// These are still to come. There are no messages unless both ends deal in them.
	data     []byte
	messages []body
}

func (j *judge) newReader(l *letter, f *flow) *reader {
	r := &reader{judge: j, letter: l, flow: f}
	for _, piece := range f.pieces {
		r.data = append(r.data, piece[2]...)
	}
	if f.reading == byReceive && !f.written {
		r.messages = f.pieces
	}
	return r
}

func (r *reader) received(m *msgr.Message) {
	r.read(m.Data)
	switch {
	case r.flow.written:
	case len(r.messages) == 0 || !r.messages[0].is(m):
		r.judge.fail("the stream of %v has the wrong message, with %d to come", r.letter, len(r.messages))
	default:
		r.messages = r.messages[1:]
	}
}

func (r *reader) read(b []byte) {
	rest, ok := bytes.CutPrefix(r.data, b)
	if !ok {
		r.judge.fail("the stream of %v has the wrong bytes, with %d to come", r.letter, len(r.data))
	}
	r.data = rest
}

func (r *reader) reachedEOF() {
	if len(r.data) > 0 || len(r.messages) > 0 {
		r.judge.fail("the stream of %v has a clean end, and lacks %d bytes and %d messages", r.letter, len(r.data), len(r.messages))
	}
	defer r.judge.lock()()
	if r.flow == &r.letter.stream.down && !r.judge.fates[r.letter.id].succeeded {
		r.judge.fail("the stream of %v has a clean end, and its handler has not succeeded", r.letter)
	}
}

// streamEnded is told how many pieces the caller has sent, and the outcome.
func (j *judge) streamEnded(l *letter, sent int, err error) {
	defer j.lock()()
	f := &j.fates[l.id]
	switch {
	case err == nil && f.conn.resumedAt > f.dispatchedAt:
		j.reach(featStreamResumed)
	case err == nil:
		j.reach(featStreamed)
	case errors.Is(err, msgr.ErrNotRun) && sent > 0:
		j.fail("the stream of %v did not run, and has consumed %d pieces", l, sent)
	case l.stream.breaksOff && errors.As(err, new(*msgr.RemoteError)):
		j.reach(featBrokenOff)
	case isContextError(err) && f.arrival != nil:
		j.reach(featStreamGivenUp)
	}
}

func (j *judge) isOrphaned(l *letter) bool {
	defer j.lock()()
	return j.fates[l.id].ended && j.mayResetLocked(l.from, l.to)
}

// streamServed is told whether the handler could send and read all.
func (j *judge) streamServed(l *letter, err error) {
	defer j.lock()()
	j.fates[l.id].succeeded = err == nil && l.ending != fails && !l.stream.overruns
	if err != nil && !j.mayBeAbandonedLocked(l) {
		j.fail("the stream of %v failed its handler for no reason: %v", l, err)
	}
}
