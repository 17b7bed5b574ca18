import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import jdk.jshell.DeclarationSnippet;
import jdk.jshell.Diag;
import jdk.jshell.EvalException;
import jdk.jshell.ExpressionSnippet;
import jdk.jshell.JShell;
import jdk.jshell.JShellException;
import jdk.jshell.Snippet;
import jdk.jshell.SnippetEvent;
import jdk.jshell.SourceCodeAnalysis;
import jdk.jshell.UnresolvedReferenceException;
import jdk.jshell.VarSnippet;
import sun.misc.Signal;

/** Java's kernel: JShell, which runs the code in this same process. It keeps to Java 11, the oldest that a distribution has. */
public class Driver {
    static final List<String> IMPORTS = List.of(
        "java.io", "java.math", "java.net", "java.nio.file", "java.util", "java.util.concurrent", "java.util.function",
        "java.util.regex", "java.util.stream");
    static final Pattern ESCAPE = Pattern.compile("\\\\([0-7]{3}|.)");
    static final int MAX_RESULT_CHARACTERS = 4 << 20;
    static final long STOP_AGAIN_NANOSECONDS = 50_000_000;

    static class Failure extends Exception {
        final String name, traceback;

        Failure(String name, String value, String traceback) {
            super(value);
            this.name = name;
            this.traceback = traceback;
        }
    }

    final JShell shell = JShell.builder().executionEngine("local").build();
    final DataInputStream requests;
    final FileOutputStream reports;
    final Map<String, String> environment;
    int count;
    boolean running;
    volatile boolean interrupted;

    @SuppressWarnings("unchecked")
    Driver(int channel) throws ReflectiveOperationException {
        Constructor<FileDescriptor> ofNumber = FileDescriptor.class.getDeclaredConstructor(int.class);
        ofNumber.setAccessible(true);
        FileDescriptor socket = ofNumber.newInstance(channel);
        requests = new DataInputStream(new BufferedInputStream(new FileInputStream(socket)));
        reports = new FileOutputStream(socket);
        // Java has no setenv, so this is the map behind the read-only one.
        environment = (Map<String, String>) hidden(System.getenv().getClass(), "m", System.getenv());
    }

    public static void main(String[] arguments) throws Exception {
        System.setOut(new PrintStream(new FileOutputStream(FileDescriptor.out), true, UTF_8));
        System.setErr(new PrintStream(new FileOutputStream(FileDescriptor.err), true, UTF_8));
        System.getenv().forEach(System.getProperties()::putIfAbsent);
        Driver driver = new Driver(Integer.parseInt(arguments[0]));
        Signal.handle(new Signal("INT"), signal -> driver.interrupt());
        // The compiler is slow at first, and cannot be interrupted.
        driver.evaluate(IMPORTS.stream().map(name -> "import " + name + ".*;").collect(Collectors.joining()) + "Math.abs(0)");
        driver.report("ready", "");
        while (true) {
            driver.serve();
        }
    }

    static Object hidden(Class<?> type, String name, Object owner) throws ReflectiveOperationException {
        Field field = type.getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }

    void serve() throws IOException, ReflectiveOperationException {
        int next = requests.readInt();
        String code = readText(), seed = readText();
        setVariables(readVariables());
        Map<String, String> before = setVariables(readVariables());
        if (seed != null) {
            Class<?> holder = Class.forName("java.lang.Math$RandomNumberGeneratorHolder");
            ((Random) hidden(holder, "randomNumberGenerator", null)).setSeed(Long.parseLong(seed));
        }
        synchronized (this) {
            count = next;
            running = true;
            interrupted = false;
        }
        report("begun", "");
        try {
            String value = evaluate(code);
            if (value != null && value.length() > MAX_RESULT_CHARACTERS) {
                report("too_large", "");
            } else if (value != null) {
                report("result", ",\"data\":{\"text/plain\":" + quote(value) + "}");
            }
        } catch (Failure failure) {
            report("error", ",\"name\":" + quote(failure.name) + ",\"value\":" + quote(failure.getMessage())
                + ",\"traceback\":" + quote(failure.traceback));
        }
        synchronized (this) {
            running = false;
        }
        setVariables(before);
        System.out.flush();
        System.err.flush();
        report("done", "");
    }

    /** JShell stops only code that runs, and this may still be with the compiler. */
    void interrupt() {
        for (int meant = -1; ; LockSupport.parkNanos(STOP_AGAIN_NANOSECONDS)) {
            synchronized (this) {
                if (!running || meant >= 0 && meant != count) {
                    return;
                }
                meant = count;
                interrupted = true;
                shell.stop();
            }
        }
    }

    /** Returns the value of the last snippet, if that is an expression. */
    String evaluate(String code) throws Failure {
        String value = null;
        while (true) {
            SourceCodeAnalysis.CompletionInfo first = shell.sourceCodeAnalysis().analyzeCompletion(code);
            if (first.completeness() == SourceCodeAnalysis.Completeness.EMPTY) {
                return value;
            }
            boolean whole = first.completeness().isComplete();
            List<SnippetEvent> events = shell.eval(whole ? first.source() : code);
            if (interrupted) {
                throw new Failure("Interrupted", "the code was interrupted", "");
            }
            for (SnippetEvent event : events) {
                if (event.causeSnippet() == null) {
                    check(event);
                    value = valueOf(event);
                }
            }
            code = whole ? first.remaining() : "";
        }
    }

    void check(SnippetEvent event) throws Failure {
        Snippet snippet = event.snippet();
        JShellException thrown = event.exception();
        if (thrown instanceof UnresolvedReferenceException) {
            throw unresolved(((UnresolvedReferenceException) thrown).getSnippet());
        } else if (thrown instanceof EvalException) {
            throw new Failure(nameOf(thrown), messageOf(thrown), tracebackOf(thrown));
        } else if (event.status() == Snippet.Status.REJECTED) {
            String problems = shell.diagnostics(snippet).filter(Diag::isError).map(problem -> problem.getMessage(Locale.ROOT))
                .collect(Collectors.joining("\n"));
            throw new Failure("CompilationError", problems, snippet.source().strip() + "\n" + problems);
        } else if (snippet instanceof VarSnippet && event.status() == Snippet.Status.RECOVERABLE_NOT_DEFINED) {
            throw unresolved((VarSnippet) snippet);
        }
    }

    Failure unresolved(DeclarationSnippet snippet) {
        String missing = shell.unresolvedDependencies(snippet).collect(Collectors.joining(", "));
        return new Failure("CompilationError", snippet.name() + " needs what is not declared: " + missing, "");
    }

    static String nameOf(Throwable thrown) {
        return thrown instanceof EvalException ? ((EvalException) thrown).getExceptionClassName() : thrown.getClass().getName();
    }

    static String messageOf(Throwable thrown) {
        return thrown.getMessage() == null ? "" : thrown.getMessage();
    }

    static String tracebackOf(Throwable thrown) {
        StringBuilder text = new StringBuilder(nameOf(thrown) + ": " + messageOf(thrown));
        for (StackTraceElement frame : thrown.getStackTrace()) {
            text.append("\n\tat ").append(frame);
        }
        return thrown.getCause() == null ? text.toString() : text + "\nCaused by: " + tracebackOf(thrown.getCause());
    }

    /** JShell gives a string as a literal, and this gives its text. */
    static String valueOf(SnippetEvent event) {
        Snippet snippet = event.snippet();
        String type, value = event.value();
        if (snippet.subKind() == Snippet.SubKind.TEMP_VAR_EXPRESSION_SUBKIND) {
            type = ((VarSnippet) snippet).typeName();
        } else if (snippet instanceof ExpressionSnippet && snippet.subKind() != Snippet.SubKind.ASSIGNMENT_SUBKIND) {
            type = ((ExpressionSnippet) snippet).typeName();
        } else {
            return null;
        }
        if (value == null || !type.equals("String") || !value.startsWith("\"")) {
            return value;
        }
        return ESCAPE.matcher(value.substring(1, value.length() - 1)).replaceAll(match -> {
            String escape = match.group(1);
            int named = "btnfr".indexOf(escape);
            char meant = escape.length() > 1 ? (char) Integer.parseInt(escape, 8) : named < 0 ? escape.charAt(0) : "\b\t\n\f\r".charAt(named);
            return Matcher.quoteReplacement(String.valueOf(meant));
        });
    }

    /** Sets each as a system property too, and returns what undoes it all. A null removes one. */
    Map<String, String> setVariables(Map<String, String> values) {
        Map<String, String> before = new HashMap<>();
        values.forEach((name, value) -> {
            if (value == null) {
                before.put(name, environment.remove(name));
                System.clearProperty(name);
            } else {
                before.put(name, environment.put(name, value));
                System.setProperty(name, value);
            }
        });
        return before;
    }

    Map<String, String> readVariables() throws IOException {
        Map<String, String> values = new HashMap<>();
        for (String name = readText(); name != null; name = readText()) {
            values.put(name, readText());
        }
        return values;
    }

    String readText() throws IOException {
        int length = requests.readInt();
        return length < 0 ? null : new String(requests.readNBytes(length), UTF_8);
    }

    void report(String type, String members) throws IOException {
        reports.write(("{\"type\":\"" + type + "\",\"count\":" + count + members + "}\n").getBytes(UTF_8));
    }

    static String quote(String text) {
        StringBuilder quoted = new StringBuilder("\"");
        text.chars().limit(MAX_RESULT_CHARACTERS).forEach(c -> {
            if (c < ' ' || c == '"' || c == '\\') {
                quoted.append(c < 0x10 ? "\\u000" : "\\u00").append(Integer.toHexString(c));
            } else {
                quoted.append((char) c);
            }
        });
        return quoted.append('"').toString();
    }
}
