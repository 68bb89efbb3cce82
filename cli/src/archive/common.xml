<?xml version="1.0" encoding="UTF-8"?>
<!-- What both archives hold. Paths are relative to the module that builds the archive. -->
<component xmlns="http://maven.apache.org/ASSEMBLY-COMPONENT/2.2.0"
           xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
           xsi:schemaLocation="http://maven.apache.org/ASSEMBLY-COMPONENT/2.2.0 https://maven.apache.org/xsd/assembly-component-2.2.0.xsd">
  <!-- Modes are spelled out, since those of the files depend on the builder's umask. -->
  <files>
    <file>
      <source>../bin/gradwire</source>
      <outputDirectory>bin</outputDirectory>
      <fileMode>0755</fileMode>
    </file>
    <file>
      <source>../bin/lib/java.sh</source>
      <outputDirectory>bin/lib</outputDirectory>
      <fileMode>0644</fileMode>
    </file>
    <file>
      <source>../LICENSE</source>
      <fileMode>0644</fileMode>
    </file>
  </files>
  <fileSets>
    <fileSet>
      <directory>../cli/src/archive/licenses</directory>
      <outputDirectory>licenses</outputDirectory>
      <fileMode>0644</fileMode>
      <directoryMode>0755</directoryMode>
    </fileSet>
  </fileSets>
  <dependencySets>
    <dependencySet>
      <outputDirectory>lib</outputDirectory>
      <excludes>
        <exclude>org.jcuda:*-natives</exclude>
      </excludes>
      <outputFileNameMapping>${artifact.artifactId}-${artifact.baseVersion}${dashClassifier?}.jar</outputFileNameMapping>
      <fileMode>0644</fileMode>
      <directoryMode>0755</directoryMode>
    </dependencySet>
    <!-- Only the two libraries that gradwire loads. JCuda finds them on the class path, under lib/. -->
    <dependencySet>
      <outputDirectory>natives</outputDirectory>
      <useProjectArtifact>false</useProjectArtifact>
      <includes>
        <include>org.jcuda:*-natives</include>
      </includes>
      <unpack>true</unpack>
      <unpackOptions>
        <includes>
          <include>lib/*JCudaDriver-*</include>
          <include>lib/*JCublas2-*</include>
        </includes>
      </unpackOptions>
      <fileMode>0644</fileMode>
      <directoryMode>0755</directoryMode>
    </dependencySet>
  </dependencySets>
</component>
