//go:build linux

package ibverbs

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// The kernel publishes no numbers for rdma_cm's events, so they are compared with
// librdmacm's. Its header repeats some of the kernel's names, which are hidden.
var realHeaders = func() string {
	var hide, reveal string
	for name := range strings.FieldsSeq(`PS_IPOIB PS_TCP PS_UDP PS_IB OPTION_ID OPTION_IB OPTION_IB_PATH
		OPTION_ID_TOS OPTION_ID_REUSEADDR OPTION_ID_AFONLY OPTION_ID_ACK_TIMEOUT
		MC_JOIN_FLAG_FULLMEMBER MC_JOIN_FLAG_SENDONLY_FULLMEMBER MC_JOIN_FLAG_RESERVED`) {
		hide += fmt.Sprintf("#define RDMA_%s LIBRARY_%[1]s\n", name)
		reveal += fmt.Sprintf("#undef RDMA_%s\n", name)
	}
	return hide + "#include <rdma/rdma_cma.h>\n" + reveal + "#include <rdma/rdma_user_cm.h>\n" + unpublished
}()

// libibverbs exports this function, but installs no header for it. So its type is
// our own word, and only the guest's tests of rdma_cm bear it out.
const unpublished = "void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *, struct ib_uverbs_qp_attr *);\n"

// TestABI has the C compiler compare abi.h with rdma-core's headers.
func TestABI(t *testing.T) {
	header, err := os.ReadFile("abi.h")
	require.NoError(t, err)

	for _, compiler := range []string{"cc", "aarch64-linux-gnu-gcc"} {
		t.Run(compiler, func(t *testing.T) {
			needHeaders(t, compiler)
			output, err := compile(compiler, comparison(t, string(header)))
			require.NoError(t, err, output)
		})
	}

	t.Run("mistakes are caught", func(t *testing.T) {
		needHeaders(t, "cc")
		wrong := strings.NewReplacer(
			"IBV_QPS_ERR = 6", "IBV_QPS_ERR = 5",
			"uint32_t unused[7]", "uint32_t unused[5]",
			"void *unused4[7]", "void *unused4[6]",
			"uint16_t ps;", "uint8_t ps;",
			"(*req_notify_cq)(struct ibv_cq *, int)", "(*req_notify_cq)(struct ibv_cq *)",
			"int vector)", "long vector)",
		).Replace(string(header))
		output, err := compile("cc", comparison(t, wrong))
		require.Error(t, err)
		for _, name := range []string{
			"value of IBV_QPS_ERR", "size of ibv_send_wr", "offset of ibv_context.post_srq_recv",
			"size of rdma_ucm_create_id.ps", "type of ibv_context.req_notify_cq", "type of ibv_create_cq",
		} {
			require.Contains(t, output, `"`+name+`"`)
		}
	})
}

// needHeaders tries the headers by themselves, so that a mistake in how the test
// combines them fails it, and does not pass for their absence.
func needHeaders(t *testing.T, compiler string) {
	if _, err := compile(compiler, "#include <rdma/rdma_cma.h>\n"); err != nil {
		testenv.Missing(t, "headers", compiler+" or rdma-core's headers are not installed")
	}
}

func compile(compiler, source string) (string, error) {
	// A cross compiler does not look in /usr/include, where rdma-core's headers
	// are the same for every processor.
	cmd := exec.Command(compiler, "-fsyntax-only", "-fno-diagnostics-show-caret", "-idirafter", "/usr/include", "-x", "c", "-")
	cmd.Stdin = strings.NewReader(source)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var (
	declaredName = regexp.MustCompile(`\b(struct |IBV_|RDMA_)(ibv_|ib_|rdma_|verbs_|[A-Z])`)
	constantLine = regexp.MustCompile(`^\t([A-Z0-9_]+) = .*,$`)
	structLine   = regexp.MustCompile(`^struct (\w+) \{(?: // (prefix|suffix))?$`)
	memberLine   = regexp.MustCompile(`^\t[^()]*?(\w+)(?:\[\d+\])?;(?: // is (\S+))?$`)
	methodLine   = regexp.MustCompile(`^\t(.*)\(\*(\w+)\)(\(.*\));(?: // is (\S+))?$`)
	exportLine   = regexp.MustCompile(`^\tF\((.*?), (\w+), (\(.*?\)), `)
)

// comparison returns C source that compiles only if every declaration in our
// header agrees with the real ones. Ours are renamed, so that both can be there.
func comparison(t *testing.T, header string) string {
	var source strings.Builder
	source.WriteString(realHeaders + declaredName.ReplaceAllString(strings.Replace(header, "#pragma once", "", 1), "${1}our_$2"))
	check := func(what, format string, args ...any) {
		fmt.Fprintf(&source, "_Static_assert(%s, %q);\n", fmt.Sprintf(format, args...), what)
	}

	var current, extent string // the struct that we are in, and its mark
	checkMember := func(ours, theirs string) (member string) {
		if theirs == "" {
			theirs = ours
		}
		member = fmt.Sprintf("((struct %s *)0)->%s", current, theirs)
		shift := "0"
		if extent == "suffix" {
			shift = fmt.Sprintf("sizeof(struct %s) - sizeof(struct our_%[1]s)", current)
		}
		check("offset of "+current+"."+ours, "offsetof(struct our_%s, %s) + %s == offsetof(struct %[1]s, %[4]s)", current, ours, shift, theirs)
		check("size of "+current+"."+ours, "sizeof(((struct our_%s *)0)->%s) == sizeof(%s)", current, ours, member)
		return member
	}

	for line := range strings.SplitSeq(header, "\n") {
		if m := structLine.FindStringSubmatch(line); m != nil {
			current, extent = m[1], m[2]
			relation := "=="
			if extent != "" {
				relation = "<="
			}
			check("size of "+current, "sizeof(struct our_%s) %s sizeof(struct %[1]s)", current, relation)
		} else if m := constantLine.FindStringSubmatch(line); m != nil {
			check("value of "+m[1], "(long)%s == (long)%s", declaredName.ReplaceAllString(m[1], "${1}our_$2"), m[1])
		} else if m := exportLine.FindStringSubmatch(line); m != nil {
			check("type of "+m[2], "__builtin_types_compatible_p(typeof(&%s), %s (*)%s)", m[2], m[1], m[3])
		} else if m := methodLine.FindStringSubmatch(line); m != nil {
			check("type of "+current+"."+m[2], "__builtin_types_compatible_p(typeof(%s), %s (*)%s)", checkMember(m[2], m[4]), m[1], m[3])
		} else if m := memberLine.FindStringSubmatch(line); m != nil {
			if !strings.HasPrefix(m[1], "unused") {
				checkMember(m[1], m[2])
			}
		} else {
			require.False(t, strings.HasPrefix(line, "\t") || strings.HasPrefix(line, "struct") && !strings.HasSuffix(line, ";"),
				"this line of abi.h would go unchecked: %s", line)
		}
	}
	return source.String()
}
