package rdma

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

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
	chunkSize, receiveSize, bulkThreshold, runSize, sendDepth, maxCredits, maxSegments, windowsPerSocket int

	loop  *eventloop.Loop // watches for events
	watch *eventloop.Watch
	calls *sequence // deregister its regions, and close it

	// noDrainEvent starts as the limit of that name, and is set when an event fails to come.
	noDrainEvent atomic.Bool

	holders    atomic.Int64
	failed     atomic.Bool
	lastQueue  atomic.Uint32
	lastSocket atomic.Uint64
}

// device returns an open device, for the caller to release. It is a control call.
func (w *worker) device(p Provider, name string) (*device, error) {
	n, key := w.network, deviceName{p, name}
	if d := n.heldDevice(key); d != nil {
		return d, nil
	}
	n.opening.Lock()
	defer n.opening.Unlock()
	if d := n.heldDevice(key); d != nil {
		return d, nil
	}
	d, err := w.openDevice(key)
	if err != nil {
		return nil, fmt.Errorf("open device %s: %w", name, err)
	}
	return d, nil
}

// heldDevice returns a device that is open already, for the caller to release, or nil.
func (n *Network) heldDevice(name deviceName) *device {
	n.mu.Lock()
	defer n.mu.Unlock()
	d := n.devices[name]
	if d != nil {
		d.hold()
	}
	return d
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
	d := &device{Device: n.logged(name, opened), deviceName: name, network: n, limits: opened.Limits(), loop: w.loop, calls: w.newSequence()}
	d.noDrainEvent.Store(d.limits.NoDrainEvent)
	d.counts = n.ledger.open(name, len(n.workers))
	d.fit(&n.config)
	d.memory = newMemory(d)
	stopped := w.loop.Do(func() { err = d.start() })
	if err = cmp.Or(stopped, err); err != nil {
		d.warn(d.Close(), "close a device")
		return nil, err
	}
	return d, nil
}

// start watches for the device's events, and puts it among the network's.
func (d *device) start() (err error) {
	if d.watch, err = d.loop.Watch(d.EventFD(), eventloop.Readable, func(eventloop.Events) { d.takeEvents() }); err != nil {
		return err
	}
	n := d.network
	n.openDevices.Add(1)
	d.holders.Store(2) // The network, and the one who opens it.
	n.mu.Lock()
	defer n.mu.Unlock()
	n.devices[d.deviceName] = d
	return nil
}

func (d *device) fit(config *Stack) {
	defaults := providerDefaults[d.provider]
	d.chunkSize = defaults.chunkSize
	for pool := d.network.host.Pool.Stats().MaxBytes; d.chunkSize > slotSize && pool/d.chunkSize < poolChunks; {
		d.chunkSize /= 2
	}
	d.chunkSize = cmp.Or(config.ChunkSize, d.chunkSize)
	d.receiveSize = d.chunkSize
	if d.provider == SHM { // It copies a send when it is polled, and can then ask for an overflow.
		d.receiveSize = min(d.chunkSize, providerDefaults[Verbs].chunkSize)
	}
	d.bulkThreshold = cmp.Or(config.BulkThreshold, defaults.bulkThreshold)
	if d.bulkThreshold < 0 {
		d.bulkThreshold = math.MaxInt
	}
	d.runSize = maxRun
	if d.limits.PinsMemory {
		d.runSize = maxPinnedRun
	}
	d.maxCredits = min(config.MaxCredits, d.limits.MaxDepth-controlCredits)
	d.sendDepth = max(d.maxCredits, leastSendDepth)
	d.maxSegments = d.limits.MaxSegments
	if d.provider == Verbs {
		d.maxSegments = min(d.maxSegments, cardSegments)
	}
	// Windows spare control calls, so they are of use only where those are slow. They
	// may take half of the send queue, which leaves sends the quarter that is
	// enough to hold one that is signalled.
	if d.limits.Windows && d.limits.SlowControl && !config.NoMemoryWindows && (!d.limits.DoubtfulWindows || config.AnyMemoryWindows) {
		d.windowsPerSocket = d.sendDepth / 2 / windowPlaces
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
			d.calls.add(forFirmware, func() {
				d.warn(d.Close(), "close a device")
				d.network.openDevices.Done()
			}, nil)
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

// missedDrainEvent notes that the device has not said, in time, that a failed queue
// pair has left its SRQ. No socket waits for that again, and new ones use no SRQ.
func (d *device) missedDrainEvent() {
	known := d.noDrainEvent.Swap(true)
	if !known {
		d.network.host.Logger.Info().Str("device", d.name).Msg("rdma: the device does not report drained queue pairs, so new sockets will not share receive queues")
	}
}

// warn logs the failure of a step that frees something, which nobody could act
// on. A device that has failed is expected to refuse them.
func (d *device) warn(err error, doing string) {
	if err != nil && !d.failed.Load() {
		d.network.host.Logger.Warn().Err(err).Str("device", d.name).Msg("rdma: cannot " + doing)
	}
}
