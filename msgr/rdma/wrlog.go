package rdma

import (
	"cmp"
	"slices"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/logged"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

const defaultLogOrder = 12

// workLogs has a log for each device that has been opened. A log outlives its
// device, so that what led up to a failure can still be read.
type workLogs struct {
	mu   sync.Mutex
	logs []workLog
}

type workLog struct {
	deviceName
	clock wrlog.Clock
	ring  *logged.Ring
}

// logged returns d, wrapped so as to keep a log if the settings ask for one.
func (n *Network) logged(name deviceName, d verbs.Device) verbs.Device {
	if !n.config.WorkRequestLog {
		return d
	}
	n.logs.mu.Lock()
	defer n.logs.mu.Unlock()
	for _, log := range n.logs.logs {
		if log.deviceName == name {
			return logged.Wrap(d, log.ring)
		}
	}

	ring, err := logged.NewRing(cmp.Or(n.config.WorkRequestLogOrder, defaultLogOrder))
	if err != nil {
		n.host.Logger.Warn().Err(err).Str("device", name.name).Msg("rdma: cannot allocate the work request log, and will run without it")
		return d
	}
	clock := wrlog.ClockNone
	if _, ok := d.Clock(); ok {
		clock = wrlog.ClockCard
	}
	n.logs.logs = append(n.logs.logs, workLog{name, clock, ring})
	return logged.Wrap(d, ring)
}

// WorkRequestLogs dumps the log of each device that has had a socket. It returns
// nothing unless Stack.WorkRequestLog is set. Any goroutine may call it, and
// traffic goes on meanwhile.
func (n *Network) WorkRequestLogs() (dumps []wrlog.Dump) {
	for _, log := range n.logs.all() {
		dump := log.ring.Dump()
		dump.Provider, dump.Device, dump.Clock = string(log.provider), log.name, log.clock
		dumps = append(dumps, dump)
	}
	return dumps
}

// ClearWorkRequestLogs empties the logs. Any goroutine may call it.
func (n *Network) ClearWorkRequestLogs() {
	for _, log := range n.logs.all() {
		log.ring.Clear()
	}
}

func (w *workLogs) all() []workLog {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.logs)
}

func (w *workLogs) close() {
	for _, log := range w.all() {
		log.ring.Close()
	}
}
