import java.lang.management.ManagementFactory;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.StandardWatchEventKinds;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Counts words on several threads, has a child process sort the counts, and maps the file that it writes. */
public class Words {
    public static void main(String[] arguments) throws Exception {
        var counts = IntStream.range(0, 3_000_000).parallel().mapToObj(number -> "word" + (long) number * number % 7)
                .collect(Collectors.groupingByConcurrent(word -> word, Collectors.counting()));
        System.gc();

        var folder = Files.createTempDirectory("words");
        var sorted = folder.resolve("sorted");
        try (var watcher = FileSystems.getDefault().newWatchService()) {
            folder.register(watcher, StandardWatchEventKinds.ENTRY_CREATE);
            var sort = new ProcessBuilder("sort", "-o", sorted.toString()).start();
            try (var input = sort.outputWriter()) {
                for (var entry : counts.entrySet()) {
                    input.write(entry + "\n");
                }
            }
            System.out.println("sort made the file " + watcher.take().pollEvents().get(0).context());
            System.out.println("sort ended with " + sort.waitFor());
        }
        try (var file = FileChannel.open(sorted)) {
            System.out.print(StandardCharsets.UTF_8.decode(file.map(FileChannel.MapMode.READ_ONLY, 0, file.size())));
        }
        Files.delete(sorted);
        Files.delete(folder);

        var collectors = ManagementFactory.getGarbageCollectorMXBeans().stream();
        System.out.println("Collected garbage: " + collectors.anyMatch(each -> each.getCollectionCount() > 0));
        System.out.println("Compiled code: " + (ManagementFactory.getCompilationMXBean().getTotalCompilationTime() > 0));
    }
}
