package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// The dialler steers the listener by calls over one TCP conn, the control conn.
// Requests and replies are JSON, whose unknown fields are ignored.
//
//	dialler                       listener
//	   |-- callIntroduce ----------->|  each has examined itself
//	   |<------------ introduction --|
//	   |-- callOpen: opening ------->|  closes the last stack, and listens on this one
//	   |<-------------------- port --|
//	   |=========== a trial =========|  and so on, for each route and set-up
//	   |-- callConclude: PairReport >|  both print it
const (
	callIntroduce msgr.MessageType = 0xd0c0 + iota
	callOpen
	callConclude
)

const (
	maxControlMessage = 1 << 20
	// controlTimeout bounds a call, and so the listener's examination of itself.
	controlTimeout = 5 * time.Minute
)

// An introduction is what one host tells the other. Only Host and Findings go
// into the report.
type introduction struct {
	Host     Host      `json:"host"`
	Findings []Finding `json:"findings"`

	Endpoints []endpoint `json:"endpoints"`
	// Name is given so that the other end can redact it.
	Name string `json:"name"`
	// Boot is the same for two processes that share a kernel.
	Boot string `json:"boot"`
}

// An opening asks the listener to listen on one of its endpoints.
type opening struct {
	Endpoint endpoint `json:"endpoint"`
	// Setup is empty for plain TCP.
	Setup rdma.Setup `json:"setup"`
}

func (o opening) stack() msgr.Stack {
	if o.Setup == "" {
		return tcp.Stack{}
	}
	return rdma.Stack{Provider: o.Endpoint.provider(), Setup: o.Setup, Device: o.Endpoint.Device, Port: o.Endpoint.Port}
}

// introduce examines this host. A fact that the system withholds stays empty.
func introduce(ctx context.Context, device string) introduction {
	report := examine(ctx, device, stepTimeout/2)
	name, _ := os.Hostname()
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	host := Host{Kernel: strings.TrimSpace(string(kernel)), Arch: runtime.GOARCH, Memlock: report.Memlock, Devices: report.Devices}
	if build, ok := debug.ReadBuildInfo(); ok {
		host.Version = build.Main.Version
	}
	return introduction{
		Host: host, Findings: report.Findings, Endpoints: endpointsOf(report.Devices),
		Name: name, Boot: string(boot),
	}
}

func controlConfig() msgr.Config {
	return msgr.Config{Insecure: true, Logger: zerolog.Nop(), Loops: 1, MaxMessageSize: maxControlMessage, Liveness: time.Minute}
}

// call makes one of the calls above.
func call[Reply, Request any](ctx context.Context, control *msgr.Conn, kind msgr.MessageType, request Request) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	text, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	answer, err := control.Call(ctx, &msgr.Message{Type: kind, Data: text})
	if err != nil {
		return reply, err
	}
	defer answer.Release()
	if err := json.Unmarshal(answer.Data, &reply); err != nil {
		return reply, fmt.Errorf("the listener's answer makes no sense: %w", err)
	}
	return reply, nil
}

// answer returns a dispatcher for one of the calls above.
func answer[Reply, Request any](handle func(context.Context, *msgr.Conn, Request) (Reply, error)) msgr.DispatcherFunc {
	return func(ctx context.Context, m *msgr.Message) error {
		var request Request
		if err := json.Unmarshal(m.Data, &request); err != nil {
			return fmt.Errorf("the dialler's request makes no sense: %w", err)
		}
		reply, err := handle(ctx, m.Conn(), request)
		if err != nil {
			return err
		}
		text, err := json.Marshal(reply)
		if err != nil {
			return err
		}
		return m.Reply(ctx, &msgr.Message{Data: text})
	}
}
