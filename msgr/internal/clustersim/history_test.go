package clustersim

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"
)

// A feat is something that the seeds must go on reaching, or else they prove less
// than they seem to.
type feat string

const (
	featDelivered    feat = "delivered"
	featAnswered     feat = "answered"
	featNested       feat = "nested"
	featReplayed     feat = "replayed"
	featPaused       feat = "paused"
	featPoolFull     feat = "pool-full"
	featRemoteReset  feat = "remote-reset"
	featGivenUp      feat = "given-up"
	featUndispatched feat = "undispatched"
	featOrphanedCall feat = "orphaned-call"
	featGoingAway    feat = "going-away"

	featCoded          feat = "coded"
	featShed           feat = "shed"
	featHandlerStopped feat = "handler-stopped"
	featUnposted       feat = "unposted"
	featUnpostRefused  feat = "unpost-refused"
	featStreamed       feat = "streamed"
	featStreamResumed  feat = "stream-resumed"
	featStreamGivenUp  feat = "stream-given-up"
	featBrokenOff      feat = "stream-broken-off"
	featOverran        feat = "stream-overran"
	featRefused        feat = "refused"
	featLeftRunning    feat = "left-running"
	featPassedEvent    feat = "passed-event"
)

// These are the points at which callers give up.
const (
	pointWaitingForRoom feat = "at:waiting-for-room"
	pointQueued         feat = "at:queued"
	pointBundled        feat = "at:bundled"
	pointLanding        feat = "at:reply-landing"
)

// pointAt has the other points, which a call's stage tells apart.
var pointAt = [...]feat{
	midFrame: "at:mid-frame", betweenFragments: "at:between-fragments", written: "at:unacknowledged",
	received: "at:dispatch-queue", inHandler: "at:handler", replyQueued: "at:reply-queued",
	replyWritten: "at:reply-written", replyArriving: "at:reply-arriving",
}

var allFeats = append([]feat{
	featDelivered, featAnswered, featNested, featReplayed, featPaused, featPoolFull,
	featRemoteReset, featGivenUp, featUndispatched, featOrphanedCall, featGoingAway,
	featCoded, featShed, featHandlerStopped, featUnposted, featUnpostRefused,
	featStreamed, featStreamResumed, featStreamGivenUp, featBrokenOff, featOverran,
	featRefused, featLeftRunning, featPassedEvent,
	pointWaitingForRoom, pointQueued, pointBundled, pointLanding,
}, pointAt[midFrame:]...)

// A history is what happened in a run. Its lines are formatted only if it is read.
type history struct {
	began time.Time

	mu    sync.Mutex
	lines []line
	// stacks has every goroutine's, from when the run was found to hang.
	stacks []byte
}

type line struct {
	at     time.Duration
	format string
	args   []any
}

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) note(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, line{h.now(), format, args})
}

func (h *history) keepStacks() {
	if h.stacks == nil && *verbose {
		h.stacks = make([]byte, 1<<20)
		h.stacks = h.stacks[:runtime.Stack(h.stacks, true)]
	}
}

func (h *history) transcript() string {
	var text strings.Builder
	for _, l := range h.lines {
		fmt.Fprintf(&text, "%12.9f %s\n", l.at.Seconds(), fmt.Sprintf(l.format, l.args...))
	}
	text.Write(h.stacks)
	return text.String()
}
