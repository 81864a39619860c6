package proto

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

func TestASmallMessageDuringASurveyTightensTheWindowThatFollowsIt(t *testing.T) {
	const loose = 4 << 20
	var p pacer
	var now Time
	send := func(kind wire.Kind, size int) {
		p.count(now, &Envelope{Header: wire.Header{Kind: kind}, Lens: wire.Lens{uint32(size)}}, size)
		p.appendMark(nil, now)
	}
	echo := func(after time.Duration) {
		now += after
		require.NoError(t, p.echoed(now, p.marked, wire.MicrosOf(now)))
	}
	p.start(true)
	send(wire.KindPlain, 0)
	echo(100 * time.Microsecond)
	p.setWindow(loose)

	now += surveyGap
	send(wire.KindPlain, loose)
	echo(2 * looseDelay)
	require.EqualValues(t, minTightWindow, p.window, "the survey has shut it")
	send(wire.KindReply, 64)
	send(wire.KindPlain, minTightWindow)
	assert.Greater(t, p.window, uint64(minTightWindow))
	assert.Less(t, p.window, uint64(loose/4))
}
