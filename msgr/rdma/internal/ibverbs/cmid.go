//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmID connects a queue pair. The kernel exchanges the messages, and advises
// on the attributes with which we move the queue pair from state to state.
type cmID struct {
	// These are set before the id is added to its channel.
	channel       *cmChannel
	uid           uint32 // our name for it in the channel's epoll set
	timeoutMillis C.uint32_t
	passive       bool  // it came from a listener
	twin          *cmID // listens for IPv4, if this listens on "::"
	public        *cmID // is named in events: a twin's elder, and otherwise itself

	// Loops read these, and must not wait for mu.
	place  atomic.Pointer[place]
	closed atomic.Bool

	// These belong to the caller.
	qp       *qp
	agreed   *agreement
	accepted bool

	// The rest is the channel's while it holds mu and the id is not busy, and
	// otherwise the caller's, between begin and end.
	mu       sync.Mutex
	busy     bool
	kernel   *kernelID
	broken   bool // its events cannot be read
	answered bool // and we owe the listener's end the last message
}

// A place is where an id is bound, and what to.
type place struct {
	port          verbs.Port
	local, remote netip.AddrPort
}

// An agreement replaces some of the kernel's advice.
type agreement struct{ mtu, reads int }

// begin comes before the caller's commands, which may wait. The channel leaves the id
// alone meanwhile. The caller keeps to its thread, so that the id moves to a new
// descriptor at most once.
func (id *cmID) begin() {
	runtime.LockOSThread()
	id.mu.Lock()
	defer id.mu.Unlock()
	id.busy = true
	id.unwatch()
}

func (id *cmID) end() {
	runtime.UnlockOSThread()
	id.mu.Lock()
	defer id.mu.Unlock()
	id.busy = false
	id.watch()
}

func (id *cmID) watch() {
	if !id.closed.Load() && !id.broken {
		_ = id.channel.watch(id.kernel.fd, id.uid) // With no room for it, set-up times out.
	}
}

func (id *cmID) unwatch() {
	if !id.closed.Load() {
		id.channel.unwatch(id.kernel.fd)
	}
}

// locate notes the id's addresses, and its port if it has one yet.
func (id *cmID) locate() error {
	route, err := id.kernel.queryRoute()
	if err != nil {
		return err
	}
	p := &place{local: fromSockaddr(&route.src_addr), remote: fromSockaddr(&route.dst_addr)}
	p.port.Number = uint8(route.port_num)
	if p.port.Number != 0 {
		if p.port.Device, err = id.channel.deviceName(deviceKey{route.node_guid, route.ibdev_index}); err != nil {
			return err
		}
		p.port.MTU = id.channel.provider.inventory.mtu(p.port.Device, p.port.Number, p.local.Addr())
	}
	if route.mtu != 0 {
		// The path may take less, as InfiniBand's subnet manager knows.
		p.port.MTU = min(p.port.MTU, mtuBytes(route.mtu))
	}
	id.place.Store(p)
	return nil
}

func (id *cmID) Port() verbs.Port { return id.place.Load().port }

func (id *cmID) Addrs() (local, remote netip.AddrPort) {
	p := id.place.Load()
	return p.local, p.remote
}

// adopt takes a new queue pair to the state in which it accepts receives.
func (id *cmID) adopt(q *qp) error {
	return id.do(func() error {
		id.qp = q
		return id.advance("INIT", C.IBV_QPS_INIT)
	})
}

// do runs some commands.
func (id *cmID) do(commands func() error) error {
	id.begin()
	defer id.end()
	if id.closed.Load() {
		return failure("rdma_cm", net.ErrClosed)
	}
	return commands()
}

func (id *cmID) Agree(mtu, reads int) { id.agreed = &agreement{mtu, reads} }

// advance moves the queue pair to a state.
func (id *cmID) advance(name string, state C.uint) error {
	attr, mask, err := id.kernel.advice(state)
	if err != nil {
		return err
	}
	// The mask says which of these apply. The advice would let the peer write,
	// and have it wait 655 ms whenever it finds no receive.
	attr.qp_access_flags, attr.min_rnr_timer = id.qp.access(), rnrDelay
	if id.agreed != nil {
		attr.max_rd_atomic, attr.max_dest_rd_atomic = readDepth(id.agreed.reads), readDepth(id.agreed.reads)
		if mtu, ok := mtuCode(id.agreed.mtu); ok {
			attr.path_mtu = min(attr.path_mtu, mtu)
		}
	}
	return id.qp.modify(name, &attr, mask)
}

func readDepth(reads int) C.uint8_t { return C.uint8_t(min(reads, math.MaxUint8)) }

func (id *cmID) ready() error {
	if err := id.advance("RTR", C.IBV_QPS_RTR); err != nil {
		return err
	}
	return id.advance("RTS", C.IBV_QPS_RTS)
}

func (id *cmID) parameters(offer verbs.CMOffer, maxPrivate int) (C.struct_rdma_ucm_conn_param, error) {
	param := C.struct_rdma_ucm_conn_param{
		valid: 1, qp_num: id.qp.qp.qp_num, responder_resources: readDepth(offer.Reads), initiator_depth: readDepth(offer.Reads),
		retry_count: retries, rnr_retry_count: rnrRetries,
	}
	if offer.SharedReceives {
		param.srq = 1
	}
	if len(offer.Private) > maxPrivate {
		return param, fmt.Errorf("rdma_cm: %d bytes of private data: %w", len(offer.Private), syscall.EMSGSIZE)
	}
	param.private_data_len = C.uint8_t(copy(bytesOf(&param.private_data), offer.Private))
	return param, nil
}

func (id *cmID) Connect(offer verbs.CMOffer) error {
	return id.do(func() error {
		param, err := id.parameters(offer, verbs.MaxCMRequest)
		if err != nil {
			return err
		}
		body := C.struct_rdma_ucm_connect{id: id.kernel.handle, conn_param: param}
		return id.kernel.command("connect", C.RDMA_USER_CM_CMD_CONNECT, bytesOf(&body), nil)
	})
}

func (id *cmID) Accept(offer verbs.CMOffer) error {
	return id.do(func() error {
		if id.agreed == nil {
			id.agreed = &agreement{reads: offer.Reads}
		}
		param, err := id.parameters(offer, verbs.MaxCMAnswer)
		if err == nil {
			err = id.ready()
		}
		if err != nil {
			return err
		}
		id.accepted = true
		body := C.struct_rdma_ucm_accept{id: id.kernel.handle, uid: C.uint64_t(id.uid), conn_param: param}
		return id.kernel.command("accept", C.RDMA_USER_CM_CMD_ACCEPT, bytesOf(&body), nil)
	})
}

func (id *cmID) Reject(private []byte) error {
	return id.do(func() error {
		if id.accepted {
			// The kernel would go on repeating the acceptance, and Close would wait 70 s for
			// that. Close alone withdraws it, and rejects.
			return nil
		}
		body := C.struct_rdma_ucm_reject{id: id.kernel.handle}
		body.private_data_len = C.uint8_t(copy(bytesOf(&body.private_data)[:verbs.MaxCMAnswer], private))
		return id.kernel.command("reject", C.RDMA_USER_CM_CMD_REJECT, bytesOf(&body), nil)
	})
}

func (id *cmID) Establish() error {
	return id.do(func() error {
		if !id.answered {
			return nil
		}
		if err := id.ready(); err != nil {
			return err
		}
		// The dialler accepts the answer, with no parameters.
		body := C.struct_rdma_ucm_accept{id: id.kernel.handle}
		return id.kernel.command("establish", C.RDMA_USER_CM_CMD_ACCEPT, bytesOf(&body), nil)
	})
}

func (id *cmID) Close() {
	if id.twin != nil {
		id.twin.Close()
	}
	id.begin()
	defer id.end()
	if id.closed.Load() {
		return
	}
	id.closed.Store(true)
	id.channel.remove(id)
	if id.qp != nil {
		body := C.struct_rdma_ucm_disconnect{id: id.kernel.handle}
		_ = id.kernel.command("disconnect", C.RDMA_USER_CM_CMD_DISCONNECT, bytesOf(&body), nil) // It fails if there is no connection.
	}
	id.kernel.destroy()
}
