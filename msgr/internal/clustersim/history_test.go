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
)

var allFeats = []feat{
	featDelivered, featAnswered, featNested, featReplayed, featPaused, featPoolFull,
	featRemoteReset, featGivenUp, featUndispatched, featOrphanedCall, featGoingAway,
}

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
