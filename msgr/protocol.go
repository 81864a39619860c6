package msgr

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// protocolConfig returns the state machine's view of a filled-in Config.
func protocolConfig(c *Config, overdraft *room.Overdraft) *proto.Config {
	// Starting from the time keeps a restarted messenger above what a Ceph
	// peer remembers of it.
	var globalSeq atomic.Uint64
	globalSeq.Store(uint64(time.Now().Unix()))

	var clientAddr atomic.Pointer[wire.Addr]

	p := &proto.Config{
		Type: wire.EntityType(c.Name.Type), ID: c.Name.ID, Instance: random(),
		Features: wire.Features(c.Features), Required: wire.Features(c.RequiredFeatures),
		NoChecksum: c.NoChecksum,
		Policy: func(peer wire.EntityType) proto.Policy {
			return policies[c.policyFor(EntityType(peer))].Policy
		},
		CompressMin: c.CompressMin, MaxMessage: c.MaxMessageSize, BulkSize: c.BulkSize,
		MaxAnswers: max(c.ConnSend.Messages, kib),
		Ledger:     c.receiveLedgers(overdraft),
		Liveness:   c.Liveness, HandshakeTimeout: c.HandshakeTimeout, Expiry: c.SessionExpiry,
		MinBackoff: c.MinBackoff, MaxBackoff: c.MaxBackoff, MaxAuthAge: c.MaxAuthAge, KeyBytes: proto.KeyBytes,
		Random: random,
		ClientAddr: func(addr wire.Addr) wire.Addr {
			clientAddr.CompareAndSwap(nil, &addr)
			return *clientAddr.Load()
		},
		NextGlobalSeq: func(floor wire.GlobalSeq) wire.GlobalSeq {
			// A peer may move the count, but not so far that it could wrap.
			for seq := globalSeq.Load(); seq < uint64(floor) && floor < 1<<62; seq = globalSeq.Load() {
				globalSeq.CompareAndSwap(seq, uint64(floor))
			}
			return wire.GlobalSeq(globalSeq.Add(1))
		},
	}
	for _, auth := range c.authMethods() {
		p.Methods = append(p.Methods, proto.Method{ID: wire.AuthMethod(auth.Method()), Modes: c.modesFor(auth)})
	}
	for _, compressor := range c.Compressors {
		p.Compressors = append(p.Compressors, proto.Compressor{Method: wire.CompressionMethod(compressor.Method()), Codec: compressor})
	}
	return p
}

// receiveLedgers makes the room for receiving, and returns how to find a peer's.
func (c *Config) receiveLedgers(overdraft *room.Overdraft) func(wire.EntityType) *room.Ledger {
	shared, byType := room.NewLedger(room.Load(c.Receive), overdraft), map[EntityType]*room.Ledger{}
	for peer, throttle := range c.ReceiveByType {
		byType[peer] = room.NewLedger(room.Load(throttle), overdraft)
	}
	return func(peer wire.EntityType) *room.Ledger { return cmp.Or(byType[EntityType(peer)], shared) }
}

func (c *Config) authMethods() []Auth {
	if len(c.Auth) == 0 {
		return []Auth{AuthNone()}
	}
	return c.Auth
}

func (c *Config) modesFor(auth Auth) []wire.Mode {
	switch {
	case c.Mode == ModeCRC || auth.Method() == methodNone:
		return []wire.Mode{wire.ModeCRC}
	case c.Mode == ModePreferSecure:
		return []wire.Mode{wire.ModeSecure, wire.ModeCRC}
	default:
		return []wire.Mode{wire.ModeSecure}
	}
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // It cannot fail.
	return binary.LittleEndian.Uint64(b[:])
}
