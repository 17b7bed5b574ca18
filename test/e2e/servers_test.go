package e2e

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// firstZone has the names that share 203.0.113.10, as on a CDN.
func firstZone() map[string]string {
	return map[string]string{
		"web.test.": "A 203.0.113.10", "other.test.": "A 203.0.113.10", "api.test.": "A 203.0.113.10", "forged.test.": "A 203.0.113.10",
		"a.wild.test.": "A 203.0.113.11", "bad.wild.test.": "A 203.0.113.11", "xn--bcher-kva.test.": "A 203.0.113.11",
		"git.test.": "A 203.0.113.12", "index.test.": "A 203.0.113.13", "echo.test.": "A 203.0.113.7",
		"cdn.test.": "CNAME edge.test.", "edge.test.": "A 203.0.113.20", "six.test.": "AAAA 2001:db8:1::10",
		"inward.test.": "A " + nearAddress, "local.test.": "A 127.0.0.1",
	}
}

func (n *internet) serveDNS(address string) error {
	conn, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, name := new(dns.Msg).SetReply(query), query.Question[0].Name
		reply.RecursionAvailable = true
		n.locked(func() {
			if _, parent, _ := strings.Cut(name, "."); n.zone["*."+parent] != "" {
				n.zone[name] = n.zone["*."+parent]
			}
			if n.asked = append(n.asked, name); n.zone[name] == "" {
				reply.Rcode = dns.RcodeNameError
			}
			for n.zone[name] != "" {
				record, _ := dns.NewRR(name + " 1 IN " + n.zone[name])
				if name = ""; record.Header().Rrtype == dns.TypeCNAME {
					name = record.(*dns.CNAME).Target
				} else if record.Header().Rrtype != query.Question[0].Qtype {
					break
				}
				reply.Answer = append(reply.Answer, record)
			}
		})
		_ = w.WriteMsg(reply)
	})}
	go server.ActivateAndServe() //nolint:errcheck // it ends with the tests
	return nil
}

// webRequest is one that arrived.
type webRequest struct{ host, path, authorization string }

func (n *internet) seen(wanted func(webRequest) bool) (count int) {
	n.locked(func() {
		count = len(slices.DeleteFunc(slices.Clone(n.requests), func(r webRequest) bool { return !wanted(r) }))
	})
	return count
}

const gitPassword = "ghp_0123456789realvalue"

func (n *internet) serveWeb() error {
	if _, err := shell("cd " + n.dir + "; git init -q --bare -b main repo.git; git -C repo.git config http.receivepack true"); err != nil {
		return err
	}
	pages := n.pages()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n.locked(func() { n.requests = append(n.requests, webRequest{r.Host, r.URL.Path, r.Header.Get("Authorization")}) })
			pages.ServeHTTP(w, r)
		}),
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			certificate, err := n.authority.Issue(strings.Replace(cmp.Or(hello.ServerName, "web.test"), "forged", "web", 1))
			return &certificate, err
		}},
		ErrorLog: log.New(io.Discard, "", 0),
	}
	plain, err := net.Listen("tcp", ":80")
	secure, secureErr := net.Listen("tcp", ":443")
	if err == nil && secureErr == nil {
		go (&http.Server{Handler: server.Handler}).Serve(plain) //nolint:errcheck // both end with the tests
		go server.ServeTLS(secure, "", "")                      //nolint:errcheck // likewise
	}
	return errors.Join(err, secureErr)
}

func (n *internet) pages() http.Handler {
	pages := http.NewServeMux()
	pages.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "hello", r.Host) })
	pages.HandleFunc("/address", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Context().Value(http.LocalAddrContextKey))
	})
	pages.HandleFunc("/zeros/{count}", func(w http.ResponseWriter, r *http.Request) {
		count, _ := strconv.Atoi(r.PathValue("count"))
		w.Header().Set("Content-Length", strconv.Itoa(count))
		for block := make([]byte, 1<<20); count > 0; count -= len(block) {
			_, _ = w.Write(block[:min(count, len(block))])
		}
	})
	pages.HandleFunc("/sum", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s %d %x\n", r.Proto, r.Method, r.ContentLength, sha256.Sum256(body))
	})
	pages.HandleFunc("/lines", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, strings.ToUpper(lines.Text()))
		}
	})
	pages.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Seen", r.Header.Get("Authorization"))
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		defer packed.Close()
		fmt.Fprintln(packed, "body", r.Header.Get("Authorization"))
	})
	pages.HandleFunc("/cut", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
	})
	pages.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(io.Discard, buffered)
		fmt.Fprintln(conn, "bye", r.Header.Get("Authorization"))
	})
	pages.HandleFunc("/file", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(r.Header.Get("Authorization")))
	})
	pages.Handle("/away", http.RedirectHandler("https://other.test/landed", http.StatusTemporaryRedirect))
	pages.HandleFunc("/simple/tiny/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!DOCTYPE html><a href="/tiny-1-py3-none-any.whl">tiny-1-py3-none-any.whl</a>`)
	})
	pages.HandleFunc("/tiny-1-py3-none-any.whl", serveWheel)
	pages.HandleFunc("/repo.git/", n.serveGit)
	return pages
}

func serveWheel(w http.ResponseWriter, _ *http.Request) {
	wheel := zip.NewWriter(w)
	defer wheel.Close()
	for name, text := range map[string]string{
		"tiny.py": "print('tiny works')\n", "tiny-1.dist-info/RECORD": "", "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
		"tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		file, _ := wheel.Create(name)
		fmt.Fprint(file, text)
	}
}

// serveGit wants a password for a push.
func (n *internet) serveGit(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); strings.Contains(r.RequestURI, "receive-pack") && password != gitPassword {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	body, _ := io.ReadAll(r.Body) // CGI takes no chunks
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	git, _ := exec.LookPath("git")
	(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + n.dir, "GIT_HTTP_EXPORT_ALL=1"}}).ServeHTTP(w, r)
}

func (n *internet) serveOthers() error {
	datagrams, err := net.ListenPacket("udp", "203.0.113.7:7")
	datagrams6, err6 := net.ListenPacket("udp", "[2001:db8:1::10]:7")
	if err != nil || err6 != nil {
		return errors.Join(err, err6)
	}
	for _, conn := range []net.PacketConn{datagrams, datagrams6} {
		go func() {
			for data := make([]byte, 1<<16); ; {
				if length, from, err := conn.ReadFrom(data); err == nil {
					_, _ = conn.WriteTo(data[:length], from)
				}
			}
		}()
	}
	return errors.Join(
		accept(":7", func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }),
		accept(":9", func(conn *net.TCPConn) {
			_, _ = conn.Read(make([]byte, 64))
			_ = conn.SetLinger(0)
		}),
		accept(":22", func(conn *net.TCPConn) { fmt.Fprint(conn, "SSH-2.0-first\r\n") }),
		accept(":3128", func(conn *net.TCPConn) {
			if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				n.tunnel(conn, "http "+r.Header.Get("Proxy-Authorization"), r.Host, "HTTP/1.1 200 OK\r\n\r\n")
			}
		}),
		accept(":1080", n.serveSOCKS),
	)
}

func (n *internet) serveSOCKS(conn *net.TCPConn) {
	read := func(count int) []byte {
		data := make([]byte, count)
		_, _ = io.ReadFull(conn, data)
		return data
	}
	read(int(read(2)[1]))
	fmt.Fprint(conn, "\x05\x00")
	var host string
	if kind := read(4)[3]; kind == 3 {
		host = string(read(int(read(1)[0])))
	} else {
		host = net.IP(read(4 * int(kind))).String()
	}
	n.tunnel(conn, "socks", net.JoinHostPort(host, fmt.Sprint(binary.BigEndian.Uint16(read(2)))), "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
}

// tunnel takes every destination for the web server.
func (n *internet) tunnel(conn *net.TCPConn, kind, destination, success string) {
	n.locked(func() { n.tunnels = append(n.tunnels, kind+" "+destination) })
	_, port, _ := net.SplitHostPort(destination)
	onward, err := net.Dial("tcp", "203.0.113.10:"+port)
	if err != nil {
		return
	}
	fmt.Fprint(conn, success)
	go func() {
		defer onward.Close()
		_, _ = io.Copy(onward, conn)
	}()
	_, _ = io.Copy(conn, onward)
}
