package scripts

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var (
	count    = flag.Int("scripts.count", 500, "how many scripts to draw")
	onlySeed = flag.Uint64("scripts.seed", 0, "play just the script of this seed")
)

// What differs on purpose is all here, and the manual has the same list.

// 1. An error whose code is OK fails its call. grpc-go fails only a unary one, and ends a stream as if it were whole.
func (p *play) errorToReturn(err error) error {
	if errors.Is(err, unnumberedError{}) && p.stage.hasGRPCServer && (p.client.downloads || p.method != shape{}) {
		return status.Error(codes.Internal, err.Error())
	}
	return err
}

// 2. HTTP/2's own metadata is absent.
func describeMetadata(md metadata.MD) string {
	md = maps.Clone(md)
	maps.DeleteFunc(md, func(key string, values []string) bool {
		isHTTP2s := slices.Contains([]string{":authority", "user-agent", "grpc-status-details-bin"}, key)
		return isHTTP2s || key == "content-type" && slices.Equal(values, []string{"application/grpc"})
	})
	return fmt.Sprintf("%q", plain(md))
}

// 3. The library's own errors have the same codes, and other words.
func describeError(err error) string {
	s, hasStatus := status.FromError(err)
	switch {
	case err == nil || !hasStatus:
		return fmt.Sprint(err)
	case strings.Contains(s.Message(), "chunk") || s.Message() == "" || s.Code() == codes.Unimplemented || s.Code() == codes.Unknown:
		return fmt.Sprintf("%v %q %v", s.Code(), s.Message(), s.Details())
	}
	return s.Code().String()
}

// 4. Requests and responses are counted as the newest grpc-go counts them. The oldest lets a
// method have too many or too few requests, so a script stops short of that. It gives io.EOF for
// too few responses, and Unknown for too many.
var countsRequests = grpc.Version >= "1.84"

func (p *play) describeResponse(response *wrapperspb.StringValue, err error) string {
	isMiscount := errors.Is(err, io.EOF) || strings.Contains(fmt.Sprint(err), "protocol violation")
	if isMiscount && !p.client.downloads && !countsRequests && p.stage.hasGRPCServer {
		return codes.Internal.String()
	}
	return describeValue(response, err)
}

// 5. Invoke gets its header and its response with the status. So it has no header if it gives
// up, and a streaming handler runs on after a response that cannot be decoded.
func (a *author) waitsForStatus(v value) bool { return a.invokes && v == undecodable }

func describeValue(v *wrapperspb.StringValue, err error) string {
	if err != nil {
		return describeError(err)
	}
	return fmt.Sprint(len(v.GetValue()), " bytes")
}

func describeSend(s step, err error) string {
	if s.isRace && errors.Is(err, io.EOF) {
		err = nil
	}
	return describeError(err)
}

// A plain is a metadata.MD without its String method, which hides the values.
type plain map[string][]string

// describe lays out a script beside what was seen, up to the first step at which that differs.
func (s script) describe(want, got []string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s, Invoke %t, client %+v, metadata %q, token %v\n", s.path, s.invokes, s.client, plain(s.metadata), s.token)
	for i, step := range s.steps {
		fmt.Fprintf(&text, "  %s (value %d, by context %t, %q, %.40v)", step.action, step.value, step.byContext, plain(step.metadata), step.err)
		if i == len(got) {
			break
		}
		if want[i] != got[i] {
			fmt.Fprintf(&text, "\n    want: %.300s\n    got:  %.300s", want[i], got[i])
			break
		}
		fmt.Fprintf(&text, ": %.100s\n", got[i])
	}
	return text.String()
}

func start(t *testing.T, dispatcher msgr.Dispatcher) *msgr.Messenger {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: dispatcher, Pool: pool, Logger: zerolog.Nop()})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(m.Close(), pool.Close())) })
	return m
}

func dial(t *testing.T, addr string, options ...grpcmsgr.ClientOption) *grpcmsgr.Client {
	cc, err := grpcmsgr.NewClient(start(t, nil), addr, options...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cc.Close()) })
	return cc
}

func onGRPC(t *testing.T) *stage {
	s := &stage{name: "grpc-go " + grpc.Version, hasGRPCServer: true}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxReceive), grpc.MaxSendMsgSize(maxSend))
	server.RegisterService(s.service(), nil)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	cc, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cc.Close()) })
	s.cc = cc
	return s
}

func onMessenger(t *testing.T) *stage {
	s := &stage{name: "grpcmsgr"}
	server := grpcmsgr.NewServer(grpcmsgr.MaxRecvMsgSize(maxReceive), grpcmsgr.MaxSendMsgSize(maxSend))
	server.RegisterService(s.service(), nil)
	addr, err := start(t, server).Listen("127.0.0.1:0")
	require.NoError(t, err)
	s.cc = dial(t, addr.String())
	return s
}

func onSet(t *testing.T) *stage {
	s := onMessenger(t)
	set := peers.New(start(t, nil), peers.Config{})
	set.Update(map[string]peers.Peer{"only": {Addr: s.cc.(*grpcmsgr.Client).Target()}})
	cc, err := grpcmsgr.NewSetClient(set)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cc.Close()) })
	s.name, s.cc = "grpcmsgr on a set", cc
	return s
}

func onFallback(t *testing.T) *stage {
	s := onGRPC(t)
	old := s.cc.(*grpc.ClientConn)
	s.name, s.cc = "grpcmsgr's fallback", dial(t, old.Target(), grpcmsgr.WithFallback(old))
	return s
}

func TestMain(m *testing.M) {
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)) // It logs each fault that a script makes.
	m.Run()
}

func TestScriptsAgreeWithGRPC(t *testing.T) {
	reference, ours := onGRPC(t), []*stage{onMessenger(t), onSet(t), onFallback(t)}
	random, played, differences := testenv.Rand(t), map[action]int{}, 0
	for i := 0; i < *count && differences < 3 && (*onlySeed == 0 || i == 0); i++ {
		seed := cmp.Or(*onlySeed, random.Uint64())
		script := draw(seed)
		want := reference.play(t, seed, script)
		for _, stage := range ours {
			if got := stage.play(t, seed, script); !slices.Equal(want, got) {
				differences++
				t.Errorf("in script %d, with -scripts.seed=%d, %s differs from %s:\n%s", i, seed, stage.name, reference.name, script.describe(want, got))
			}
		}
		for _, step := range script.steps {
			played[step.action]++
		}
	}
	t.Logf("against %s: %v", reference.name, played)
}
