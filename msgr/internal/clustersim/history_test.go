package clustersim

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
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

// These are reached beside the sick.
const (
	featBesideFrozen  feat = "beside:frozen"
	featBesideSlow    feat = "beside:slow-link"
	featBesideBusy    feat = "beside:busy-link"
	featBesideUnread  feat = "beside:unread-streams"
	featBesideHung    feat = "beside:hung-handlers"
	featBudgetFull    feat = "budget-full"
	featSlowestFailed feat = "slowest-failed"
	featLeftFrozen    feat = "left-frozen"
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
	featBesideFrozen, featBesideSlow, featBesideBusy, featBesideUnread, featBesideHung, featBudgetFull, featSlowestFailed, featLeftFrozen,
	pointWaitingForRoom, pointQueued, pointBundled, pointLanding,
}, pointAt[midFrame:]...)

// A history is what happened in a run. Its lines are formatted only if it is read.
type history struct {
	began time.Time

	mu      sync.Mutex
	lines   []line
	faults  []string
	reached map[feat]int
	// stacks has every goroutine's, from when the run was found to hang.
	stacks []byte
}

func newHistory() *history { return &history{reached: map[feat]int{}} }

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

func (h *history) fail(format string, args ...any) {
	fault := fmt.Sprintf(format, args...)
	h.note("FAULT: %s", fault)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.faults = append(h.faults, fault)
}

func (h *history) expectNil(what string, err error) {
	if err != nil {
		h.fail("%s: %v", what, err)
	}
}

// takes is for the first line of what must end in time: defer h.takes(what, most)().
func (h *history) takes(what string, most time.Duration) (ended func()) {
	began := time.Now()
	return func() {
		if took := time.Since(began); took > most {
			h.fail("%s has taken %v, and may take %v", what, took, most)
		}
	}
}

func (h *history) reach(f feat) { h.count(f, 1) }

func (h *history) count(f feat, n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reached[f] += n
}

func (h *history) keepStacks() {
	if h.stacks == nil && *verbose {
		h.stacks = make([]byte, 1<<20)
		h.stacks = h.stacks[:runtime.Stack(h.stacks, true)]
	}
}

// verdict has the first faults, and if asked for, all that happened.
func (h *history) verdict(settings string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n%s\n", strings.Join(h.faults[:min(len(h.faults), 3)], "\n"), settings)
	if *verbose {
		for _, l := range h.lines {
			fmt.Fprintf(&text, "%12.9f %s\n", l.at.Seconds(), fmt.Sprintf(l.format, l.args...))
		}
		text.Write(h.stacks)
	}
	return text.String()
}

// logger returns one that puts a messenger's lines in the history, if that may be read.
func (h *history) logger(who fmt.Stringer) zerolog.Logger {
	if !*verbose {
		return zerolog.Nop()
	}
	return zerolog.New(messengerLog{h, who})
}

type messengerLog struct {
	history *history
	who     fmt.Stringer
}

func (l messengerLog) Write(line []byte) (int, error) {
	l.history.note("%v logs %s", l.who, string(line[:len(line)-1]))
	return len(line), nil
}
