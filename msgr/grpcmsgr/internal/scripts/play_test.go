package scripts

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

const playKey = "play"

// A token is a call's credentials.
type token struct {
	pairs         map[string]string
	err           error
	needsSecurity bool
}

func (t token) RequireTransportSecurity() bool { return t.needsSecurity }
func (t token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return t.pairs, t.err
}

// A stage is a client and its server, on which scripts are played in turn.
type stage struct {
	name string
	cc   grpc.ClientConnInterface
	// hasGRPCServer says that the server is grpc-go's.
	hasGRPCServer bool
	plays         sync.Map // from playKey's value to *play
}

// A play is one performance of a script.
type play struct {
	script
	stage *stage
	seen  []string

	ctx      context.Context
	cancel   context.CancelFunc
	stream   grpc.ClientStream
	invoked  chan string
	finished chan error
	// grpc.Header and grpc.Trailer fill these in.
	header, trailer metadata.MD

	handlers chan *handler
	handler  *handler
	over     chan struct{}
}

// A handler is what a real one has, which lends it to the play until that gives it a step to return with.
type handler struct {
	ctx     context.Context
	stream  grpc.ServerStream // nil for a unary method
	request string
	returns chan step
}

func (s *stage) service() *grpc.ServiceDesc {
	unary := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var request wrapperspb.StringValue
		if err := decode(&request); err != nil {
			return nil, err
		}
		last := s.lend(&handler{ctx: ctx, request: describeValue(&request, nil)})
		return last.value.message(), last.err
	}
	streaming := func(_ any, stream grpc.ServerStream) error {
		return s.lend(&handler{ctx: stream.Context(), stream: stream}).err
	}
	desc := &grpc.ServiceDesc{ServiceName: "s", Methods: []grpc.MethodDesc{{MethodName: shape{}.path()[len("/s/"):], Handler: unary}}}
	for _, shape := range []shape{{true, false}, {false, true}, {true, true}} {
		desc.Streams = append(desc.Streams, grpc.StreamDesc{
			StreamName: shape.path()[len("/s/"):], ClientStreams: shape.uploads, ServerStreams: shape.downloads, Handler: streaming,
		})
	}
	return desc
}

func (s *stage) lend(h *handler) (last step) {
	found, isOn := s.plays.Load(metadata.ValueFromIncomingContext(h.ctx, playKey)[0])
	if !isOn {
		return last
	}
	p := found.(*play)
	h.returns = make(chan step, 1)
	p.handlers <- h
	select {
	case last = <-h.returns:
	case <-p.over:
	}
	return last
}

// play returns what was seen at each step.
func (s *stage) play(t *testing.T, seed uint64, script script) []string {
	p := &play{
		script: script, stage: s, over: make(chan struct{}),
		invoked: make(chan string, 1), finished: make(chan error, 2), handlers: make(chan *handler, 1),
	}
	id := strconv.FormatUint(seed, 10)
	s.plays.Store(id, p)
	defer s.plays.Delete(id)
	defer close(p.over)

	ctx := metadata.AppendToOutgoingContext(metadata.NewOutgoingContext(t.Context(), script.metadata), playKey, id)
	if p.ctx, p.cancel = context.WithCancel(ctx); script.hasDeadline {
		p.ctx, p.cancel = context.WithTimeout(ctx, time.Hour)
	}
	defer p.cancel()
	for _, step := range script.steps {
		seen := make(chan string, 1)
		go func() { seen <- p.take(step) }()
		select {
		case line := <-seen:
			p.seen = append(p.seen, line)
		case <-time.After(testenv.Patience):
			require.FailNow(t, "a step hangs", "on %s, with -scripts.seed=%d\n%s", s.name, seed, script.describe(p.seen, p.seen))
		}
	}
	return p.seen
}

func (p *play) take(s step) (seen string) {
	h := p.handler
	switch s.action {
	case clientOpens:
		return p.open(s.value)
	case clientSends:
		return describeSend(s, p.stream.SendMsg(s.value.message()))
	case clientCloses:
		return describeError(p.stream.CloseSend())
	case clientReceives:
		return p.receive(s)
	case clientReadsHead:
		header, err := p.stream.Header()
		return fmt.Sprint("has one: ", header != nil, " ", describeMetadata(header), " ", describeError(err))
	case clientCancels:
		if p.cancel(); p.invokes && p.handler == nil {
			return <-p.invoked // grpc-go may skip OnFinish for a call that is cancelled as it opens.
		}
		return p.awaitFinish()
	case handlerStarts:
		p.handler = <-p.handlers
		return p.handler.describe()
	case handlerSends:
		return describeError(h.stream.SendMsg(s.value.message()))
	case handlerReceives:
		var request wrapperspb.StringValue
		return describeValue(&request, h.stream.RecvMsg(&request))
	case handlerSeesEnd:
		<-h.ctx.Done()
		for grpc.SetTrailer(h.ctx, metadata.Pairs("key", "too late")) == nil {
			runtime.Gosched() // grpc-go ends the context a moment before the stream.
		}
		return h.ctx.Err().Error()
	case handlerReturns:
		s.err = p.errorToReturn(s.err)
		h.returns <- s
		return ""
	default:
		return describeError(h.setMetadata(s))
	}
}

func (p *play) open(first value) (seen string) {
	options := []grpc.CallOption{
		grpc.MaxCallRecvMsgSize(maxReceive), grpc.MaxCallSendMsgSize(maxSend), grpc.PerRPCCredentials(p.token),
		grpc.Header(&p.header), grpc.Trailer(&p.trailer), grpc.OnFinish(func(err error) { p.finished <- err }),
	}
	if p.invokes {
		go func() {
			var response wrapperspb.StringValue
			p.invoked <- p.describeResponse(&response, p.stage.cc.Invoke(p.ctx, p.path, first.message(), &response, options...))
		}()
		return ""
	}
	var err error
	p.stream, err = p.stage.cc.NewStream(p.ctx, &grpc.StreamDesc{ClientStreams: p.client.uploads, ServerStreams: p.client.downloads}, p.path, options...)
	return describeError(err)
}

func (p *play) receive(s step) (seen string) {
	if p.invokes {
		seen = <-p.invoked
	} else {
		var response wrapperspb.StringValue
		seen = p.describeResponse(&response, p.stream.RecvMsg(&response))
	}
	if s.thenCancels {
		p.cancel()
		p.awaitFinish()
	}
	if !s.seesStatus {
		return seen
	}
	p.awaitFinish()
	seen = fmt.Sprint(seen, ", header ", describeMetadata(p.header), ", trailer ", describeMetadata(p.trailer))
	if p.stream != nil {
		<-p.stream.Context().Done()
		seen += " and " + describeMetadata(p.stream.Trailer())
	}
	return seen
}

// awaitFinish waits for grpc.OnFinish, and describes what that was given.
func (p *play) awaitFinish() string { return describeError(<-p.finished) }

func (h *handler) describe() string {
	md, _ := metadata.FromIncomingContext(h.ctx)
	delete(md, playKey)
	method, _ := grpc.Method(h.ctx)
	_, hasDeadline := h.ctx.Deadline()
	return fmt.Sprintf("%s %s, deadline %t, %s", method, h.request, hasDeadline, describeMetadata(md))
}

func (h *handler) setMetadata(s step) error {
	md := maps.Clone(s.metadata)
	switch {
	case s.action == handlerSetsHead && s.byContext:
		return grpc.SetHeader(h.ctx, md)
	case s.action == handlerSetsHead:
		return h.stream.SetHeader(md)
	case s.action == handlerSendsHead && s.byContext:
		return grpc.SendHeader(h.ctx, md)
	case s.action == handlerSendsHead:
		return h.stream.SendHeader(md)
	case s.byContext:
		return grpc.SetTrailer(h.ctx, md)
	}
	h.stream.SetTrailer(md)
	return nil
}
