package grpcmsgr

import (
	"context"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
)

// statsHandlers are those of one server or client.
type statsHandlers []stats.Handler

// beginConn tells of a conn, and returns its context and a function that tells of its end.
func (hs statsHandlers) beginConn(p *peer.Peer, isClient bool) (_ context.Context, end func()) {
	ctx := peer.NewContext(context.Background(), p)
	for _, h := range hs {
		ctx = h.TagConn(ctx, &stats.ConnTagInfo{RemoteAddr: p.Addr, LocalAddr: p.LocalAddr})
	}
	tell := func(event stats.ConnStats) {
		for _, h := range hs {
			h.HandleConn(ctx, event)
		}
	}
	tell(&stats.ConnBegin{Client: isClient})
	return ctx, func() { tell(&stats.ConnEnd{Client: isClient}) }
}

// tag returns an RPC's reporter, whose context is the one to go on with.
func (hs statsHandlers) tag(ctx context.Context, info stats.RPCTagInfo, isClient bool) *reporter {
	for _, h := range hs {
		ctx = h.TagRPC(ctx, &info)
	}
	return &reporter{handlers: hs, ctx: ctx, isClient: isClient, began: time.Now()}
}

// A reporter tells stats handlers of one RPC. It is nil if there are none.
type reporter struct {
	handlers statsHandlers
	ctx      context.Context
	isClient bool
	began    time.Time
}

func (r *reporter) tell(event stats.RPCStats) {
	for _, h := range r.handlers {
		h.HandleRPC(r.ctx, event)
	}
}

func (r *reporter) sent(v any, size int) {
	if r != nil {
		r.tell(&stats.OutPayload{
			Client: r.isClient, Payload: v, Length: size, CompressedLength: size, WireLength: size, SentTime: time.Now(),
		})
	}
}

func (r *reporter) received(v any, size int) {
	if r != nil {
		r.tell(&stats.InPayload{
			Client: r.isClient, Payload: v, Length: size, CompressedLength: size, WireLength: size, RecvTime: time.Now(),
		})
	}
}

func (r *reporter) end(trailer metadata.MD, err error) {
	r.tell(&stats.End{Client: r.isClient, BeginTime: r.began, EndTime: time.Now(), Trailer: trailer, Error: err})
}
