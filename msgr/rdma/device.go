package rdma

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	leastSendDepth = 16
	// Each segment that a card allows for makes every entry of the send queue
	// larger.
	cardSegments = 16
	// poolChunks is how many receive buffers a pool should have room for.
	poolChunks = 4096
)

type deviceName struct {
	provider Provider
	name     string
}

// A device is opened for its first socket, and closed with the Network or once it
// has failed and its queues are gone. One of the same name may be opened meanwhile.
type device struct {
	verbs.Device
	deviceName
	network *Network
	limits  verbs.Limits
	memory  *memory
	counts  []counters // by the worker's index

	// The stack's settings, as far as this device can meet them.
	chunkSize, bulkThreshold, runSize, sendDepth, maxCredits, maxSegments int

	loop  *eventloop.Loop // watches for events
	watch *eventloop.Watch

	holders    atomic.Int64
	failed     atomic.Bool
	lastQueue  atomic.Uint32
	lastSocket atomic.Uint64
}

// device returns an open device, for the caller to release.
func (w *worker) device(p Provider, name string) (*device, error) {
	n := w.network
	n.mu.Lock()
	defer n.mu.Unlock()
	key := deviceName{p, name}
	d := n.devices[key]
	if d == nil {
		var err error
		if d, err = w.openDevice(key); err != nil {
			return nil, fmt.Errorf("open device %s: %w", name, err)
		}
		n.devices[key] = d
	}
	d.hold()
	return d, nil
}

func (w *worker) openDevice(name deviceName) (*device, error) {
	n := w.network
	provider, err := n.provider(name.provider)
	if err != nil {
		return nil, err
	}
	opened, err := provider.Open(name.name)
	if err != nil {
		return nil, err
	}
	d := &device{Device: n.logged(name, opened), deviceName: name, network: n, limits: opened.Limits(), loop: w.loop}
	d.memory = &memory{device: d.Device, limits: d.limits, network: n, warn: d.warn, regions: map[*chunkpool.Region]registered{}}
	d.counts = n.ledger.open(name, len(n.workers))
	d.fit(&n.config)
	if d.watch, err = w.loop.Watch(d.EventFD(), eventloop.Readable, func(eventloop.Events) { d.takeEvents() }); err != nil {
		d.warn(d.Close(), "close a device")
		return nil, err
	}
	n.openDevices.Add(1)
	d.hold()
	return d, nil
}

func (d *device) fit(config *Stack) {
	defaults := providerDefaults[d.provider]
	d.chunkSize = defaults.chunkSize
	for pool := d.network.host.Pool.Stats().MaxBytes; d.chunkSize > slotSize && pool/d.chunkSize < poolChunks; {
		d.chunkSize /= 2
	}
	d.chunkSize = cmp.Or(config.ChunkSize, d.chunkSize)
	if d.bulkThreshold = cmp.Or(config.BulkThreshold, defaults.bulkThreshold); d.bulkThreshold < 0 {
		d.bulkThreshold = math.MaxInt
	}
	if d.runSize = maxRun; d.limits.PinsMemory {
		d.runSize = maxPinnedRun
	}
	d.maxCredits = min(config.MaxCredits, d.limits.MaxDepth-controlCredits)
	d.sendDepth = max(d.maxCredits, leastSendDepth)
	if d.maxSegments = d.limits.MaxSegments; d.provider == Verbs {
		d.maxSegments = min(d.maxSegments, cardSegments)
	}
}

// requestsPerSocket is what an idle socket to one of our own could have posted.
func (d *device) requestsPerSocket() int { return d.sendDepth + firstReceives }

func (d *device) hold() { d.holders.Add(1) }

func (d *device) release() {
	if d.holders.Add(-1) == 0 {
		d.loop.Post(func() {
			d.watch.Stop()
			d.memory.close()
			d.warn(d.Close(), "close a device")
			d.network.openDevices.Done()
		})
	}
}

// takeEvents passes the device's events to its queues, on their loops.
func (d *device) takeEvents() {
	last := d.lastSocket.Load()
	events := d.TakeEvents(nil)
	if len(events) == 0 {
		return
	}
	if slices.ContainsFunc(events, func(e verbs.Event) bool { return e.Kind == verbs.DeviceFailed }) {
		d.retire()
	}
	for _, w := range d.network.workers {
		w.loop.Post(func() {
			for _, q := range w.queues {
				if q.device == d {
					q.handle(events, last)
				}
			}
		})
	}
}

// retire keeps new sockets from a device that has failed.
func (d *device) retire() {
	d.failed.Store(true)
	d.watch.Stop() // Its descriptor may stay readable for ever.
	n := d.network
	n.host.Logger.Error().Str("device", d.name).Msg("rdma: the device has failed or been removed")
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.devices[d.deviceName] == d {
		delete(n.devices, d.deviceName)
		d.release()
	}
}

// warn logs the failure of a step that frees something, which nobody could act
// on. A device that has failed is expected to refuse them.
func (d *device) warn(err error, doing string) {
	if err != nil && !d.failed.Load() {
		d.network.host.Logger.Warn().Err(err).Str("device", d.name).Msg("rdma: cannot " + doing)
	}
}
