package grpcmsgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// A Client is a grpc.ClientConnInterface for one server, or for a set of them. It repeats a call
// only if that certainly did not run, or is of a method that [WithIdempotent] has named.
type Client struct {
	messenger *msgr.Messenger
	target    string
	options   clientOptions
	encoder   encoder
	// ctx ends when the client is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// It has one of these.
	dialler  *dialler
	balancer *balancer

	// These begin at the outermost interceptor.
	invoker  grpc.UnaryInvoker
	streamer grpc.Streamer
	standIn  *grpc.ClientConn
}

var _ grpc.ClientConnInterface = (*Client)(nil)

// NewClient returns a client of the server at addr, which is as [msgr.Messenger.Connect]
// takes it, or that after "dns:///" or "passthrough:///". It starts to dial a conn of its own,
// and does not wait. It dials another when that ends.
func NewClient(m *msgr.Messenger, addr string, options ...ClientOption) (*Client, error) {
	target := strings.TrimSpace(addr)
	addr = strings.TrimPrefix(strings.TrimPrefix(target, "dns:///"), "passthrough:///")
	if strings.Contains(addr, ":/") {
		return nil, fmt.Errorf("grpcmsgr: the target %q needs a resolver, and there are none: give host:port, or use NewSetClient", addr)
	}
	c, err := newClient(m, target, options)
	if err == nil {
		c.dialler, err = newDialler(m, addr, &c.options)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// NewSetClient returns a client that gives each call and stream to the best of a set's members, as
// [peers.Set.Any] does, and follows the set's updates. See also [WithIdempotent] and [Among].
func NewSetClient(set *peers.Set, options ...ClientOption) (*Client, error) {
	c, err := newClient(set.Messenger(), setTarget, options)
	if err != nil {
		return nil, err
	}
	if c.options.fallback != nil {
		return nil, errors.New("grpcmsgr: WithFallback is for one address, and cannot be used with a set")
	}
	c.balancer = &balancer{set: set, links: newSetLinks(c.messenger)}
	return c, nil
}

func newClient(m *msgr.Messenger, target string, options []ClientOption) (c *Client, err error) {
	c = &Client{messenger: m, target: target, encoder: defaultEncoder()}
	c.options = clientOptions{priorities: map[string]msgr.Priority{}, idempotent: map[string]bool{}, restartWait: 5 * time.Second}
	for _, option := range options {
		option(&c.options)
	}
	for method := range c.options.idempotent {
		if !strings.HasPrefix(method, "/") || strings.Count(method, "/") < 2 {
			return nil, fmt.Errorf(`grpcmsgr: WithIdempotent takes full names, such as "/package.Service/Method", and not %q`, method)
		}
	}
	c.chainInterceptors()
	if c.standIn, err = c.newStandIn(); err != nil {
		return nil, fmt.Errorf("grpcmsgr: the target %q: %w", target, err)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

// Target returns the address that NewClient was given, or "peers" for a set.
func (c *Client) Target() string { return c.target }

// ClientConn returns a stand-in for the client, for code that takes a *grpc.ClientConn, such as
// old generated stubs. Its calls and streams are the client's. It has no
// connection of its own, so its state is always Shutdown, and its Close does nothing.
func (c *Client) ClientConn() *grpc.ClientConn { return c.standIn }

// Close cancels the client's streams, gives its unary calls a second to end, and closes its
// conn. Later calls fail as canceled. A set's conns stay open. Closing the messenger frees a client too.
func (c *Client) Close() error {
	if c.cancel(); c.balancer != nil {
		c.balancer.links.close()
	} else {
		c.dialler.close()
	}
	return nil
}

// Invoke makes a unary call. It is for generated code.
func (c *Client) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return c.invoker(ctx, method, request, response, c.standIn, c.withDefaults(options)...)
}

// NewStream begins a stream. It is for generated code.
func (c *Client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.streamer(ctx, desc, c.standIn, method, c.withDefaults(options)...)
}

func (c *Client) withDefaults(options []grpc.CallOption) []grpc.CallOption {
	defaults := slices.Clip(c.options.defaults)
	if len(defaults) == 0 {
		return options
	}
	// Generated code gives every call this option, which only interceptors might want.
	if len(options) == 1 && options[0] == grpc.StaticMethod() && len(c.options.unary)+len(c.options.stream) == 0 {
		return defaults
	}
	return append(defaults, options...)
}

func (c *Client) chainInterceptors() {
	c.invoker, c.streamer = c.invoke, c.newStream
	for _, intercept := range slices.Backward(c.options.unary) {
		next := c.invoker
		c.invoker = func(ctx context.Context, method string, request, response any, cc *grpc.ClientConn, options ...grpc.CallOption) error {
			return intercept(ctx, method, request, response, cc, next, options...)
		}
	}
	for _, intercept := range slices.Backward(c.options.stream) {
		next := c.streamer
		c.streamer = func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
			return intercept(ctx, desc, cc, method, next, options...)
		}
	}
}

// DialOptions divert the calls and streams of a grpc.ClientConn to the client, for a library that
// makes its own, as etcd's does. Give them after any other interceptors. That one's own per-RPC
// credentials and stats handlers are passed over, so give those to the client.
func (c *Client) DialOptions() []grpc.DialOption {
	unary := func(ctx context.Context, method string, request, response any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, options ...grpc.CallOption) error {
		return c.Invoke(ctx, method, request, response, options...)
	}
	stream := func(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, _ grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		return c.NewStream(ctx, desc, method, options...)
	}
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(unary), grpc.WithChainStreamInterceptor(stream)}
}

// newStandIn makes a grpc.ClientConn that is closed from the start, so that it has no goroutine
// and can never dial.
func (c *Client) newStandIn() (*grpc.ClientConn, error) {
	target := strings.ReplaceAll(c.target, "%", "%25") // To grpc-go it is a URL, and an IPv6 address may have a zone.
	cc, err := grpc.NewClient(target, append(c.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return nil, err
	}
	return cc, cc.Close()
}

// invoke is the innermost grpc.UnaryInvoker.
func (c *Client) invoke(ctx context.Context, method string, request, response any, _ *grpc.ClientConn, options ...grpc.CallOption) error {
	call := clientCall{client: c, ctx: ctx, method: method}
	err := call.begin(&grpc.StreamDesc{}, options)
	if err == nil {
		err = call.invoke(request, response)
	}
	return call.end(err)
}
